# This job trains on conversations with tool calls. The model's own chat template would leave them out, so the job
# supplies another.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: tool-calls
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    chatTemplate: |-
      {% if tools %}{{ '<|im_start|>system\nYou can call these tools: ' + tools | tojson + '<|im_end|>\n' }}{% endif %}
      {% for message in messages %}
        {{- '<|im_start|>' + message.role + '\n' + message.content }}
        {%- for call in message.tool_calls or [] %}
          {{- '<tool_call>' + call.function | tojson + '</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' -}}
      {% endfor %}
      {% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
  dataset:
    uri: pvc://training/chats.json
  output:
    uri: pvc://training/tool-calls
