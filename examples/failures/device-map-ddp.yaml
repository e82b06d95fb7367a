# This script loads its model with device_map="auto" under DDP, which usually fails with:
#   "You can't train a model that has been loaded in 8-bit precision on a different device"
# The guard puts each rank's model on that rank's own GPU instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: device-map-ddp
data:
  train.py: |
    import os

    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

    on_cpu = not torch.cuda.is_available()
    arguments = TrainingArguments(output_dir="out", max_steps=4, save_strategy="no", use_cpu=on_cpu)
    model = AutoModelForCausalLM.from_pretrained(
        os.environ["QLORAJOB_MODEL"],
        dtype=torch.float32,
        quantization_config=BitsAndBytesConfig(load_in_4bit=True),
        device_map="auto",
    )
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 16))]
    Trainer(get_peft_model(model, LoraConfig(task_type="CAUSAL_LM")), arguments, train_dataset=rows).train()
---
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: device-map-ddp
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  script: {uri: configmap://device-map-ddp/train.py}
  distributed: {gpusPerPod: 2, launcher: accelerate}
