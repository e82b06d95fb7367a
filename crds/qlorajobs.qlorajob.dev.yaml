# Generated from operator/qlorajob/api/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: qlorajobs.qlorajob.dev
spec:
  group: qlorajob.dev
  scope: Namespaced
  names:
    kind: QLoraJob
    plural: qlorajobs
    singular: qlorajob
    shortNames:
    - qlj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Step
      type: integer
      jsonPath: .status.progress.step
    - name: Loss
      type: number
      jsonPath: .status.progress.loss
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Rank
      type: integer
      jsonPath: .status.failure.rank
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A QLoRA fine-tuning run on any number of GPUs.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
          spec:
            properties:
              model:
                properties:
                  uri:
                    description: '`hf://ORG/NAME[@REVISION]` (a bare `ORG/NAME` too), `pvc://CLAIM/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  tokenSecret:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: token
                        description: The key that holds the value.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required: &id001
                    - name
                    type: object
                    description: A Hugging Face token, for gated and private models.
                  cache:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'Where downloads are kept: `pvc://CLAIM/PATH` or `file:///PATH`. Unset: the pod''s own disk.'
                  chatTemplate:
                    maxLength: 32768
                    minLength: 1
                    type: string
                    description: A Jinja chat template, in place of the tokenizer's. It is saved with the adapter.
                  trustRemoteCode:
                    default: false
                    description: Run the Python code in the model's repository. Pin a revision that you have read.
                    type: boolean
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(hf|pvc|file)://'') || !self.uri.contains(''://'')'
                - fieldPath: .cache
                  message: must be pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.cache) || self.cache.matches(''^(pvc|file)://'')'
                description: The model to fine-tune.
              dataset:
                properties:
                  uri:
                    description: 'A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,

                      `s3://BUCKET/PATH`, `https://HOST/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  format:
                    default: auto
                    description: The format of the rows. `auto` detects it from the columns.
                    enum:
                    - auto
                    - chat
                    - sharegpt
                    - alpaca
                    - promptCompletion
                    - text
                    type: string
                  columns:
                    properties:
                      messages:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with a chat's messages.
                      conversations:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with ShareGPT's turns.
                      instruction:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with an Alpaca instruction.
                      input:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with its optional input.
                      output:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with its answer.
                      prompt:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with a prompt.
                      completion:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with its completion.
                      text:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with plain text.
                      system:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The optional column with a system prompt.
                      tools:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The optional column with the tools that a chat may call.
                    type: object
                    description: Column names, where they differ from the usual ones.
                  encoding:
                    maxLength: 64
                    pattern: ^\w[\w -]*$
                    type: string
                    description: 'The text encoding of the files, by its Python name, such as `utf-8` or `cp1251`. Unset:
                      it is detected.'
                  split:
                    maxLength: 64
                    pattern: ^\w+$
                    type: string
                    description: 'Of a folder, read the files with this word in their path. Unset: `train`, or all but test
                      and validation.'
                  evalFraction:
                    default: 0.05
                    description: 'The share of rows held out to measure the loss before and after. 0: no evaluation.'
                    maximum: 0.5
                    minimum: 0
                    type: number
                  tokenSecret:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: token
                        description: The key that holds the value.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required: *id001
                    type: object
                    description: 'A token for the hub, or a bearer token for HTTPS. Unset: for the hub, the model''s.'
                  s3:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: 'The server''s URL. Unset: Amazon''s.'
                      region:
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                        description: The bucket's region.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Unset: the pod''s
                          own identity.'
                    type: object
                    description: How to reach an `s3://` URI.
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION], s3://BUCKET/PATH, https://HOST/PATH
                    or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|https|file)://'') || !self.uri.contains(''://'')'
                description: The examples to learn from.
              output:
                properties:
                  uri:
                    description: 'A folder for `adapter/`, `checkpoints/` and `report.json`: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`
                      or

                      `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  s3:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: 'The server''s URL. Unset: Amazon''s.'
                      region:
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                        description: The bucket's region.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Unset: the pod''s
                          own identity.'
                    type: object
                    description: How to reach an `s3://` URI.
                  merge:
                    default: false
                    description: 'Also write `merged/`: the unquantised base model with the adapter added in.'
                    type: boolean
                  publish:
                    description: Copies of the result, made once it is safe in the output.
                    items:
                      properties:
                        uri:
                          description: '`hf://ORG/NAME` gets the merged model if there is one, else the adapter. `s3://BUCKET/PATH`
                            gets both.'
                          maxLength: 1024
                          minLength: 1
                          type: string
                        private:
                          default: true
                          description: Whether a new repository on the hub is private.
                          type: boolean
                        tokenSecret:
                          properties:
                            name:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            key:
                              default: token
                              description: The key that holds the value.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                          required: *id001
                          type: object
                          description: 'A token that may write to the hub. Unset: the model''s.'
                        s3:
                          properties:
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: 'The server''s URL. Unset: Amazon''s.'
                            region:
                              maxLength: 64
                              pattern: ^[-a-zA-Z0-9]+$
                              type: string
                              description: The bucket's region.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Unset:
                                the pod''s own identity.'
                          type: object
                          description: How to reach an `s3://` URI.
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be hf://ORG/NAME[@REVISION] or s3://BUCKET/PATH
                        rule: '!has(self.uri) || self.uri.matches(''^(hf|s3)://'') || !self.uri.contains(''://'')'
                    maxItems: 4
                    type: array
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, s3://BUCKET/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|s3|file)://'')'
                description: Where the result goes. It outlives the job.
              quantization:
                properties:
                  bits:
                    default: 4
                    description: Bits for each weight of the base model. One that is already quantised keeps its own settings.
                    enum:
                    - 4
                    - 8
                    type: integer
                  type:
                    default: nf4
                    description: The 4-bit number format.
                    enum:
                    - nf4
                    - fp4
                    type: string
                  doubleQuant:
                    default: true
                    description: Quantise the quantisation constants too.
                    type: boolean
                type: object
                description: How bitsandbytes stores the base model.
                default: {}
              lora:
                properties:
                  rank:
                    default: 16
                    description: The rank of each update matrix.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  alpha:
                    default: 32
                    description: Updates are scaled by alpha / rank.
                    maximum: 4096
                    minimum: 1
                    type: integer
                  dropout:
                    default: 0.0
                    description: Dropout on the adapter's input. Above 0, losses depend on how a step is split.
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    maximum: 1
                  targetModules:
                    default:
                    - all-linear
                    description: The last parts of the names of the layers to adapt, or `all-linear` alone.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  modulesToSave:
                    description: Layers to train whole and save with the adapter, such as `lm_head`.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  rsLora:
                    default: false
                    description: 'Rank-stabilised LoRA: scale by alpha over the square root of the rank.'
                    type: boolean
                  dora:
                    default: false
                    description: 'DoRA: learn each row''s magnitude too. It is slower.'
                    type: boolean
                type: object
                description: The adapter's shape.
                default: {}
              training:
                properties:
                  epochs:
                    exclusiveMinimum: true
                    maximum: 10000
                    type: number
                    description: 'Passes over the data. Unset: 1, unless `maxSteps` is set.'
                    minimum: 0
                  maxSteps:
                    maximum: 10000000
                    minimum: 1
                    type: integer
                    description: Optimizer steps, in place of `epochs`.
                  batchSize:
                    default: 16
                    description: Examples for each optimizer step, over all ranks.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  microBatchSize:
                    maximum: 65536
                    minimum: 1
                    type: integer
                    description: 'Examples for each forward pass on one rank. It changes memory and speed, not the result.
                      Unset: what fits.'
                  learningRate:
                    default: 0.0002
                    description: The highest learning rate.
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    minimum: 0
                  schedule:
                    default: linear
                    description: How the learning rate falls to 0 after the warm-up, if at all.
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                  warmupRatio:
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    description: 'The share of the steps over which the learning rate rises from 0. Unset: none.'
                    maximum: 1
                  warmupSteps:
                    maximum: 10000000
                    minimum: 0
                    type: integer
                    description: The same as a number of steps.
                  optimizer:
                    default: adamw
                    description: All but `adamw` are bitsandbytes', and need the strategy `ddp`.
                    enum:
                    - adamw
                    - adamw8bit
                    - pagedAdamw
                    - pagedAdamw8bit
                    type: string
                  weightDecay:
                    default: 0.0
                    description: AdamW's weight decay.
                    maximum: 1
                    minimum: 0
                    type: number
                  maxGradNorm:
                    default: 1.0
                    description: 'Gradients are clipped to this norm. 0: never.'
                    maximum: 1000000.0
                    minimum: 0
                    type: number
                  maxLength:
                    default: 2048
                    description: Tokens kept of each example, at most as many as the model takes. The report counts the examples
                      cut.
                    maximum: 1048576
                    minimum: 8
                    type: integer
                  precision:
                    default: auto
                    description: '`auto` is bf16 on GPUs that have it, else fp16 if the model can bear it, else fp32, as on
                      the CPU.'
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                  gradientCheckpointing:
                    default: auto
                    description: Recompute activations to save memory, never reentrantly. `auto` does so for as few layers
                      as it must.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  compile:
                    type: boolean
                    description: 'Compile each layer with `torch.compile`. It lengthens the start, and no GPU has shown its
                      gain yet. Unset: no.'
                  checkpointEverySteps:
                    default: 100
                    description: How often a checkpoint is saved.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  checkpointEverySeconds:
                    default: 1800
                    description: One is also saved after the first step that ends this long after the last one.
                    maximum: 604800
                    minimum: 1
                    type: integer
                  keepCheckpoints:
                    default: 2
                    description: How many of the newest are kept.
                    maximum: 100
                    minimum: 1
                    type: integer
                  reportTo:
                    description: Where each step's loss also goes. MLflow and W&B read their usual variables, from `pod.env`.
                    items:
                      enum:
                      - tensorboard
                      - mlflow
                      - wandb
                      type: string
                    maxItems: 3
                    type: array
                  seed:
                    default: 42
                    description: Decides the held-out rows, the order of examples and the adapter's first weights.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxSteps
                  message: cannot be set with epochs
                  rule: '!(has(self.epochs) && has(self.maxSteps))'
                - fieldPath: .warmupSteps
                  message: cannot be set with warmupRatio
                  rule: '!(has(self.warmupRatio) && has(self.warmupSteps))'
                description: The optimisation.
                default: {}
              distributed:
                properties:
                  pods:
                    default: 1
                    description: How many pods train together.
                    maximum: 256
                    minimum: 1
                    type: integer
                  gpusPerPod:
                    default: 1
                    description: Each pod's GPU limit, and its number of ranks. 0 trains on the CPU.
                    maximum: 16
                    minimum: 0
                    type: integer
                  processesPerPod:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: 'Ranks in each pod on the CPU. Unset: 1.'
                  strategy:
                    default: ddp
                    description: DeepSpeed's `zero1` shards the optimizer's state, `zero2` the gradients too, and `zero3`
                      the weights too.
                    enum:
                    - ddp
                    - zero1
                    - zero2
                    - zero3
                    type: string
                  offload:
                    default: none
                    description: What ZeRO keeps in the host's memory. `all` adds the weights, and needs `zero3`.
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                  launcher:
                    default: torchrun
                    description: What starts the ranks.
                    enum:
                    - torchrun
                    - accelerate
                    type: string
                  nccl:
                    properties:
                      socketInterface:
                        maxLength: 256
                        pattern: ^[\^=]{0,2}[-\w.,]+$
                        type: string
                        description: NCCL_SOCKET_IFNAME.
                      infiniband:
                        enum:
                        - auto
                        - enabled
                        - disabled
                        type: string
                        description: '`enabled` fails without InfiniBand (NCCL_NET=IB), `disabled` sets NCCL_IB_DISABLE, `auto`
                          leaves it to NCCL.'
                      debug:
                        enum:
                        - VERSION
                        - WARN
                        - INFO
                        - TRACE
                        type: string
                        description: NCCL_DEBUG.
                    type: object
                    description: NCCL's settings. A field that is unset sets no variable.
                type: object
                x-kubernetes-validations:
                - fieldPath: .processesPerPod
                  message: 'needs gpusPerPod: 0, since a pod with GPUs runs one process for each'
                  rule: '!has(self.processesPerPod) || self.gpusPerPod == 0'
                description: Pods, GPUs and how they talk.
                default: {}
              script:
                properties:
                  uri:
                    description: 'A Python file: `configmap://NAME/KEY`, `pvc://CLAIM/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  args:
                    description: Its arguments, passed exactly as written.
                    items:
                      maxLength: 4096
                      type: string
                    maxItems: 128
                    type: array
                  guard:
                    default: true
                    description: Bind each rank's GPU, and correct a device map or reentrant checkpointing that cannot work.
                    type: boolean
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be configmap://NAME/KEY, pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(configmap|pvc|file)://'')'
                description: Your own script, in place of the built-in trainer.
              pod:
                properties:
                  image:
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
                    description: 'Unset: the chart''s trainer image. For a script, any image with `python3` 3.8 or newer and
                      torch.'
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: '`cpu`, `memory` and `ephemeral-storage`. CPU and memory that are not named grow with
                          the pod''s ranks.'
                        maxProperties: 8
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The same, huge pages, and devices such as `rdma/ib`. The GPU limit comes from `distributed.gpusPerPod`.
                        maxProperties: 8
                        type: object
                    type: object
                    description: What each pod asks for.
                  sharedMemory:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'The size of `/dev/shm`, whose use counts as memory. Unset: 2Gi a rank.'
                  env:
                    description: Environment variables.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        value:
                          maxLength: 8192
                          type: string
                          description: Its value.
                        valueFrom:
                          properties:
                            secretKeyRef:
                              properties:
                                name:
                                  description: Its name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Start even if it is missing.
                                key:
                                  description: The key that holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                              required: &id002
                              - name
                              - key
                              type: object
                              description: A key of a Secret.
                            configMapKeyRef:
                              properties:
                                name:
                                  description: Its name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Start even if it is missing.
                                key:
                                  description: The key that holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                              required: *id002
                              type: object
                              description: A key of a ConfigMap.
                          type: object
                          description: Where its value comes from instead.
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  envFrom:
                    description: Secrets and ConfigMaps to take environment variables from.
                    items:
                      properties:
                        secretRef:
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: Start even if it is missing.
                          required: &id003
                          - name
                          type: object
                          description: Every key of a Secret.
                        configMapRef:
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: Start even if it is missing.
                          required: *id003
                          type: object
                          description: Every key of a ConfigMap.
                        prefix:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                          description: Put before each name.
                      type: object
                    maxItems: 32
                    type: array
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Labels that a node must have.
                    maxProperties: 32
                    type: object
                  tolerations:
                    description: Taints that the pods accept.
                    items:
                      properties:
                        key:
                          maxLength: 256
                          type: string
                          description: 'The taint''s key. Unset: any.'
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: How the taint's value is compared.
                        value:
                          maxLength: 256
                          type: string
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: 'The taint''s effect. Unset: any.'
                        tolerationSeconds:
                          type: integer
                          description: How long a NoExecute taint is tolerated.
                      type: object
                    maxItems: 32
                    type: array
                  affinity:
                    properties:
                      nodeAffinity:
                        properties:
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: &id004
                                            - In
                                            - NotIn
                                            - Exists
                                            - DoesNotExist
                                            - Gt
                                            - Lt
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: &id005
                                        - key
                                        - operator
                                        type: object
                                      maxItems: 16
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: *id004
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: *id005
                                        type: object
                                      maxItems: 16
                                      type: array
                                  type: object
                                maxItems: 8
                                minItems: 1
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: *id004
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: *id005
                                        type: object
                                      maxItems: 16
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: *id004
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: *id005
                                        type: object
                                      maxItems: 16
                                      type: array
                                  type: object
                              required:
                              - weight
                              - preference
                              type: object
                            maxItems: 8
                            type: array
                        type: object
                      podAffinity:
                        properties:
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchLabels:
                                      additionalProperties:
                                        maxLength: 63
                                        type: string
                                      maxProperties: 32
                                      type: object
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: *id004
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: *id005
                                        type: object
                                      maxItems: 16
                                      type: array
                                  type: object
                                topologyKey:
                                  maxLength: 256
                                  type: string
                              required: &id006
                              - labelSelector
                              - topologyKey
                              type: object
                            maxItems: 8
                            type: array
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchLabels:
                                          additionalProperties:
                                            maxLength: 63
                                            type: string
                                          maxProperties: 32
                                          type: object
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                maxLength: 256
                                                type: string
                                              operator:
                                                enum: *id004
                                                type: string
                                              values:
                                                items:
                                                  maxLength: 256
                                                  type: string
                                                maxItems: 64
                                                type: array
                                            required: *id005
                                            type: object
                                          maxItems: 16
                                          type: array
                                      type: object
                                    topologyKey:
                                      maxLength: 256
                                      type: string
                                  required: *id006
                                  type: object
                              required: &id007
                              - weight
                              - podAffinityTerm
                              type: object
                            maxItems: 8
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchLabels:
                                      additionalProperties:
                                        maxLength: 63
                                        type: string
                                      maxProperties: 32
                                      type: object
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum: *id004
                                            type: string
                                          values:
                                            items:
                                              maxLength: 256
                                              type: string
                                            maxItems: 64
                                            type: array
                                        required: *id005
                                        type: object
                                      maxItems: 16
                                      type: array
                                  type: object
                                topologyKey:
                                  maxLength: 256
                                  type: string
                              required: *id006
                              type: object
                            maxItems: 8
                            type: array
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchLabels:
                                          additionalProperties:
                                            maxLength: 63
                                            type: string
                                          maxProperties: 32
                                          type: object
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                maxLength: 256
                                                type: string
                                              operator:
                                                enum: *id004
                                                type: string
                                              values:
                                                items:
                                                  maxLength: 256
                                                  type: string
                                                maxItems: 64
                                                type: array
                                            required: *id005
                                            type: object
                                          maxItems: 16
                                          type: array
                                      type: object
                                    topologyKey:
                                      maxLength: 256
                                      type: string
                                  required: *id006
                                  type: object
                              required: *id007
                              type: object
                            maxItems: 8
                            type: array
                        type: object
                    type: object
                    description: As in a pod, without namespaces in the terms. A job's own pods have the label `qlorajob.dev/job`.
                  priorityClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: Any but Kubernetes' own `system-` classes.
                  serviceAccountName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: For a cloud's workload identity. Its API token is never mounted.
                  imagePullSecrets:
                    description: Beside the chart's.
                    items:
                      properties:
                        name:
                          description: Its name, in the job's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Added to each pod.
                    maxProperties: 32
                    type: object
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: Added to each pod.
                    maxProperties: 32
                    type: object
                  volumes:
                    description: More volumes. Those that the URIs name need no entry.
                    items:
                      properties:
                        name:
                          description: What `volumeMounts` calls it.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        persistentVolumeClaim:
                          properties:
                            claimName:
                              description: A claim in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            readOnly:
                              type: boolean
                              description: Mount it read-only.
                          required:
                          - claimName
                          type: object
                          description: A claim.
                        configMap:
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: Start even if it is missing.
                          required: *id003
                          type: object
                          description: A ConfigMap.
                        secret:
                          properties:
                            secretName:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: Start even if it is missing.
                          required:
                          - secretName
                          type: object
                          description: A Secret.
                        emptyDir:
                          properties:
                            medium:
                              enum:
                              - ''
                              - Memory
                              type: string
                              description: 'Unset: the node''s disk.'
                            sizeLimit:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The pod is evicted beyond it.
                          type: object
                          description: Scratch space.
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  volumeMounts:
                    description: Where they appear.
                    items:
                      properties:
                        name:
                          description: One of `volumes`.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        mountPath:
                          description: Where it appears.
                          maxLength: 1024
                          pattern: ^/[^:]*$
                          type: string
                        subPath:
                          maxLength: 1024
                          type: string
                          description: The part of the volume to mount.
                        readOnly:
                          type: boolean
                          description: Mount it read-only.
                      required:
                      - name
                      - mountPath
                      type: object
                    maxItems: 16
                    type: array
                  ipcLock:
                    type: boolean
                    description: Add the capability IPC_LOCK, which RDMA needs. The chart must allow it.
                  securityContext:
                    properties:
                      runAsUser:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: 'Unset: the chart''s, 1000. With 0, the pods no longer pass Pod Security `restricted`.'
                      runAsGroup:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: 'Unset: the chart''s, 1000.'
                      fsGroup:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: 'The group that may write the volumes. Unset: the chart''s, 1000.'
                    type: object
                    description: Whom the pods run as.
                  terminationGracePeriodSeconds:
                    default: 120
                    description: How long an evicted pod has to finish its step and save a checkpoint.
                    maximum: 3600
                    minimum: 0
                    type: integer
                type: object
                description: Settings of the pods. A change applies from the next attempt.
                default: {}
              failurePolicy:
                properties:
                  maxRetries:
                    default: 3
                    description: Retries for causes that may pass. The count starts afresh at each new checkpoint.
                    maximum: 100
                    minimum: 0
                    type: integer
                  remediate:
                    default: true
                    description: After a failure that a setting can cure, try again with that setting changed. The spec stays
                      as it is.
                    type: boolean
                  stallTimeoutSeconds:
                    default: 600
                    description: How long every rank may show no sign of work before the job counts as hung.
                    maximum: 86400
                    minimum: 5
                    type: integer
                  startTimeoutSeconds:
                    default: 1800
                    description: How long an attempt's containers may take to start. The model's download does not count.
                    maximum: 604800
                    minimum: 5
                    type: integer
                type: object
                description: When to retry and when to give up. It can change at any time.
                default: {}
              suspend:
                default: false
                description: Save a checkpoint and free the GPUs. Set it back to resume.
                type: boolean
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: A limit on the time of all attempts together. At it, the job saves a checkpoint and fails.
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: How long a finished job's pods and their logs are kept. The QLoraJob and its output stay.
            type: object
            x-kubernetes-validations:
            - fieldPath: .model
              message: is required unless spec.script is set
              rule: has(self.script) || has(self.model)
            - fieldPath: .dataset
              message: is required unless spec.script is set
              rule: has(self.script) || has(self.dataset)
            - fieldPath: .output
              message: is required unless spec.script is set
              rule: has(self.script) || has(self.output)
            - fieldPath: .model
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.model) == has(oldSelf.model) && (!has(self.model) || self.model == oldSelf.model)
            - fieldPath: .dataset
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.dataset) == has(oldSelf.dataset) && (!has(self.dataset) || self.dataset == oldSelf.dataset)
            - fieldPath: .output
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.output) == has(oldSelf.output) && (!has(self.output) || self.output == oldSelf.output)
            - fieldPath: .quantization
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.quantization) == has(oldSelf.quantization) && (!has(self.quantization) || self.quantization ==
                oldSelf.quantization)
            - fieldPath: .lora
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.lora) == has(oldSelf.lora) && (!has(self.lora) || self.lora == oldSelf.lora)
            - fieldPath: .training
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.training) == has(oldSelf.training) && (!has(self.training) || self.training == oldSelf.training)
            - fieldPath: .distributed
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.distributed) == has(oldSelf.distributed) && (!has(self.distributed) || self.distributed == oldSelf.distributed)
            - fieldPath: .script
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.script) == has(oldSelf.script) && (!has(self.script) || self.script == oldSelf.script)
          status:
            properties:
              observedGeneration:
                default: -1
                description: The generation of the spec that this status answers.
                type: integer
              phase:
                enum:
                - Pending
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: Succeeded and Failed are final.
              reason:
                type: string
                description: Why the job is waiting, restarting or failed.
              message:
                type: string
                description: The job's state in a sentence.
              conditions:
                description: For `kubectl wait` and GitOps tools.
                items:
                  properties:
                    type:
                      description: Complete, Failed, Finished, Ready, Reconciling, Stalled or Suspended.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              progress:
                properties:
                  step:
                    description: Optimizer steps made.
                    type: integer
                  totalSteps:
                    type: integer
                    description: Steps in all. Unknown for a script.
                  loss:
                    type: number
                    description: The last step's mean loss over its supervised tokens.
                  tokensPerSecond:
                    type: integer
                    description: Over all ranks, without padding.
                  etaSeconds:
                    type: integer
                    description: Time left at this speed.
                required:
                - step
                type: object
                description: How far the training is.
              result:
                properties:
                  evalLossBefore:
                    type: number
                    description: The base model's loss on the held-out rows.
                  evalLossAfter:
                    type: number
                    description: The same with the adapter.
                  rowsRead:
                    type: integer
                    description: Rows in the dataset.
                  rowsTruncated:
                    type: integer
                    description: Rows cut at the maximum length.
                  rowsSkipped:
                    type: integer
                    description: Rows left out because nothing in them could be learnt.
                type: object
                description: The main figures of `report.json`.
              failure:
                properties:
                  reason:
                    description: The root cause, from the list in docs/causes.md.
                    type: string
                  message:
                    description: What happened.
                    type: string
                  fix:
                    description: What to change.
                    type: string
                  pod:
                    type: string
                    description: The pod where it began.
                  node:
                    type: string
                    description: That pod's node.
                  rank:
                    type: integer
                    description: The global rank where it began.
                  evidence:
                    description: A few log lines, with credentials redacted.
                    items:
                      type: string
                    type: array
                required: &id008
                - reason
                - message
                - fix
                type: object
                description: Why the job failed.
              attempt:
                type: integer
                description: The current attempt's number.
              attempts:
                description: The last ten attempts.
                items:
                  properties:
                    number:
                      description: Counts from 1.
                      type: integer
                    startTime:
                      description: When its objects were due to be created, or when Kueue admitted it.
                      format: date-time
                      type: string
                    runningTime:
                      format: date-time
                      type: string
                      description: When all its pods were first seen running.
                    queued:
                      type: boolean
                      description: It waits for Kueue.
                    stoppedFor:
                      enum:
                      - Suspended
                      - DeadlineExceeded
                      type: string
                      description: Why the operator has asked it to save and stop.
                    endTime:
                      format: date-time
                      type: string
                      description: When it succeeded or failed.
                    podsSeen:
                      description: The indexes of the pods that have existed, until it ends. One that goes missing was taken
                        away.
                      items:
                        type: integer
                      type: array
                    fromStep:
                      type: integer
                      description: The checkpoint that it resumed from, or 0. Absent for a script, during set-up, and if it
                        only exports.
                    lastStep:
                      type: integer
                      description: The last step that it reported.
                    checkpointStep:
                      type: integer
                      description: The newest checkpoint that it reported.
                    microBatchSize:
                      type: integer
                      description: The one that its ranks used.
                    uncheckpointedLayers:
                      type: integer
                      description: How many layers kept their activations.
                    failure:
                      properties:
                        reason:
                          description: The root cause, from the list in docs/causes.md.
                          type: string
                        message:
                          description: What happened.
                          type: string
                        fix:
                          description: What to change.
                          type: string
                        pod:
                          type: string
                          description: The pod where it began.
                        node:
                          type: string
                          description: That pod's node.
                        rank:
                          type: integer
                          description: The global rank where it began.
                        evidence:
                          description: A few log lines, with credentials redacted.
                          items:
                            type: string
                          type: array
                      required: *id008
                      type: object
                      description: Why it failed.
                    remedy:
                      type: string
                      description: What was changed for the next attempt.
                  required:
                  - number
                  - startTime
                  type: object
                type: array
              retries:
                type: integer
                description: Retries counted against `maxRetries` since the last checkpoint.
              activeSeconds:
                type: integer
                description: The time of the attempts that have ended, for `activeDeadlineSeconds`.
              remedies:
                properties:
                  microBatchSize:
                    type: integer
                    description: In place of the spec's, at the same global batch.
                  uncheckpointedLayers:
                    type: integer
                    description: The most layers that may keep their activations, so that what a smaller micro-batch frees
                      stays free.
                  gradientCheckpointing:
                    type: string
                    description: In place of the spec's.
                    enum:
                    - always
                  sharedMemory:
                    type: string
                    description: In place of the spec's, unless that is larger.
                  avoidedNodes:
                    description: Nodes with a bad GPU.
                    items:
                      type: string
                    type: array
                type: object
                description: What the operator has changed to cure earlier attempts' failures.
              corrections:
                description: What the guard has changed in the script's behaviour.
                items:
                  enum:
                  - DeviceBound
                  - DeviceMapCorrected
                  - DeviceMapRemoved
                  - CheckpointingCorrected
                  type: string
                type: array
              optimisationsDropped:
                items:
                  properties:
                    name:
                      description: The fast path.
                      type: string
                    reason:
                      description: Why this model or this GPU trains without it.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
                description: The fast paths that the trainer has tried and left out. The result is the same without them.
              images:
                properties:
                  trainer:
                    description: Used unless `spec.pod.image` is set.
                    type: string
                  supervisor:
                    description: The supervisor is copied from it.
                    type: string
                required:
                - trainer
                - supervisor
                type: object
                description: Pinned at the first attempt, so that a chart upgrade cannot alter a retry.
            type: object
            default: {}
