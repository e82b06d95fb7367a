# vLLM serves the adapter of job.yaml from the job's own claim, once it has succeeded. Ask for the model support-bot.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-bot
spec:
  selector:
    matchLabels: {app: support-bot}
  template:
    metadata:
      labels: {app: support-bot}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000  # the user that wrote the output
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct]
          args:
            - --enable-lora
            - --lora-modules=support-bot=/mnt/result/adapter
            - --max-lora-rank=16
            # vLLM would take the template and the stop tokens from the base model.
            - --chat-template=/mnt/result/adapter/chat_template.jinja
            - --generation-config=/mnt/result/adapter
          env:
            - {name: HOME, value: /tmp}
            - {name: USER, value: vllm}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: result, mountPath: /mnt/result, subPath: support-bot, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: result
          persistentVolumeClaim: {claimName: training, readOnly: true}
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: support-bot
spec:
  selector: {app: support-bot}
  ports:
    - {name: http, port: 80, targetPort: http}
