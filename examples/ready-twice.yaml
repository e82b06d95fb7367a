# This job runs a custom script that makes a common mistake: it uses reentrant checkpointing under DDP.
# It fails with the reason ReentrantCheckpointing.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ready-twice
data:
  train.py: |
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    config = LlamaConfig(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    model = get_peft_model(LlamaForCausalLM(config), LoraConfig(task_type="CAUSAL_LM"))
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 16))]
    arguments = TrainingArguments(
        output_dir="out",
        max_steps=4,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        activation_checkpointing=True,
        activation_checkpointing_kwargs={"use_reentrant": True},
    )
    Trainer(model=model, args=arguments, train_dataset=rows).train()
---
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: ready-twice
spec:
  script:
    uri: configmap://ready-twice/train.py
    guard: false  # The guard is on by default. It would correct the mistake, and the script would train.
  distributed:
    pods: 2
    gpusPerPod: 0
