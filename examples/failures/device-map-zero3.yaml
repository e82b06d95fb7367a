# This script passes the device map that DDP needs, but runs under ZeRO-3, which usually fails with:
#   "Expected all tensors to be on the same device"
# The guard removes the device map.
apiVersion: v1
kind: ConfigMap
metadata:
  name: device-map-zero3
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
        quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_storage=torch.float32),
        device_map={"": arguments.device},
    )
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 16))]
    Trainer(get_peft_model(model, LoraConfig(task_type="CAUSAL_LM")), arguments, train_dataset=rows).train()
---
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: device-map-zero3
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  script: {uri: configmap://device-map-zero3/train.py}
  distributed: {gpusPerPod: 2, strategy: zero3, offload: all, launcher: accelerate}
