"""An app on DSPy: one answer, several at once, and a prompt that is too long."""

import dspy

dspy.configure(lm=dspy.LM("openai/gpt-4.1", cache=False, num_retries=0))
question = "What is the capital of France?"

print(dspy.Predict("question -> answer")(question=question).answer)
print(*dspy.Predict("question -> answer", n=3)(question=question).completions.answer)
try:
    dspy.settings.lm("A very long prompt.")
except dspy.ContextWindowExceededError:
    print("overflow")
