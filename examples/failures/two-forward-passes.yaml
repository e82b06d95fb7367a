# This script runs two forward passes before one backward pass, with reentrant checkpointing, which usually fails with:
#   "Expected to mark a variable ready only once"
# The guard switches to non-reentrant checkpointing.
apiVersion: v1
kind: ConfigMap
metadata:
  name: two-forward-passes
data:
  train.py: |
    import os

    import torch
    from accelerate import Accelerator
    from transformers import AutoModel

    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    model = AutoModel.from_pretrained(os.environ["QLORAJOB_MODEL"], dtype=torch.float32)
    model.activation_checkpointing_enable({"use_reentrant": True})
    model, optimizer = accelerator.prepare(model.train(), torch.optim.AdamW(model.parameters()))
    for _ in range(4):
        pair = torch.randint(64, (2, 4, 16), device=accelerator.device)
        first, second = (model(tokens).last_hidden_state[:, -1] for tokens in pair)
        accelerator.backward(-torch.cosine_similarity(first, second).mean())
        optimizer.step()
        optimizer.zero_grad()
---
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: two-forward-passes
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  script: {uri: configmap://two-forward-passes/train.py}
  distributed: {gpusPerPod: 2, launcher: accelerate}
