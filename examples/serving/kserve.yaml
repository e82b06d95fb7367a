# KServe serves the merged model of job.yaml as a modelcar. From KServe 0.20, oci+native:// in place of oci:// mounts
# it as an image volume, and then the job needs no baseImage.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: support-bot
spec:
  predictor:
    imagePullSecrets:
      - name: registry-pull
    model:
      modelFormat: {name: huggingface}
      storageUri: oci://registry.example.com/acme/support-bot:v1
      resources:
        requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
        limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
