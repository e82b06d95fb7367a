# This job needs no shared disk. It reads its data from the Hugging Face Hub, writes its checkpoints and results to S3,
# and publishes the merged model to the Hub.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: arithmetic
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  dataset:
    uri: hf://datasets/openai/gsm8k/main
    columns: {prompt: question, completion: answer}
  output:
    uri: s3://adapters/arithmetic
    s3: {region: eu-west-1, credentialsSecret: adapters-bucket}
    merge: true
    publish:
      - uri: hf://acme/arithmetic
        tokenSecret: {name: hugging-face}
  distributed:
    pods: 2
    gpusPerPod: 4
