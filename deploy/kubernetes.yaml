# Set the image to one built from deploy/Dockerfile, and make the secret:
#   kubectl create secret generic dragoman --from-literal=TEAM_KEY=... \
#     --from-literal=ANTHROPIC_API_KEY=... --from-literal=REDIS_URL=redis://...
# For traces, add OTEL_EXPORTER_OTLP_ENDPOINT to it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dragoman
data:
  mitm.conf: |
    client_keys:
      - {key: "${TEAM_KEY}", name: team, limits: {requests: 6000/m}}
    other_hosts: [] # no tunnels to the cluster's other services
    store: ${REDIS_URL}
    log: {format: json}
    providers:
      anthropic: {type: anthropic}
    routes:
      - {model: gpt-*, to: anthropic/claude-sonnet-4-6}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dragoman
spec:
  replicas: 2
  selector:
    matchLabels: {app: dragoman}
  template:
    metadata:
      labels: {app: dragoman}
    spec:
      terminationGracePeriodSeconds: 35 # the pause below, drain_timeout, and a margin
      automountServiceAccountToken: false
      containers:
        - name: dragoman
          image: dragoman:0.1.0
          envFrom:
            - secretRef: {name: dragoman}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
          lifecycle:
            preStop: # the service stops sending before the drain begins to refuse
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi} # for one worker with the default max_request_memory
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dragoman} # a whole folder, so that changes arrive
            - {name: scratch, mountPath: /home/dragoman, subPath: home}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: config, configMap: {name: dragoman}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: dragoman
spec:
  selector: {app: dragoman}
  ports:
    - {name: http, port: 8080, targetPort: http}
