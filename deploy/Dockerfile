# In the repository's root:
#   docker build -f deploy/Dockerfile -t dragoman .
#   docker run -p 8080:8080 -v "$PWD/mitm.conf:/etc/dragoman/mitm.conf" -e ANTHROPIC_API_KEY dragoman
# It listens on every address, so that mitm.conf needs client_keys. For `tls`, end the command with
#   serve --listen https://0.0.0.0:8080
FROM python:3.13-slim
# Each is loaded only when it is used. Add tokenizer for files from Hugging Face, and onnx for local embeddings.
ARG EXTRAS=redis,otel,vertex
COPY pyproject.toml constraints.txt README.md /source/
COPY addon /source/addon
COPY providers /source/providers
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]" \
    && useradd --create-home --uid 10001 dragoman
USER 10001
ENV DRAGOMAN_CONFIG=/etc/dragoman/mitm.conf
EXPOSE 8080
ENTRYPOINT ["dragoman"]
CMD ["serve", "--listen", "0.0.0.0:8080"]
