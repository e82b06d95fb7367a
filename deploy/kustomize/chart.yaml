# Generated from charts/qlorajob by `make generate`.
---
# Source: qlorajob/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: qlorajob
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: qlorajob
      app.kubernetes.io/instance: "qlorajob"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]

---
# Source: qlorajob/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: qlorajob
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
---
# Source: qlorajob/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: qlorajob
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
data:
  defaults.yaml: |
    supervisorImage: "qlorajob-operator:0.1.0"
    trainerImage: "qlorajob-trainer-cuda:0.1.0"
    imagePullSecrets: []
    gpuResourceName: "nvidia.com/gpu"
    securityContext: {"fsGroup":1000,"runAsGroup":1000,"runAsUser":1000}
    tolerations: []
    nccl: {}
    allowedImages: ["*"]
    allowedServiceAccounts: ["*"]
    allowIpcLock: false

---
# Source: qlorajob/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: qlorajobs.qlorajob.dev
spec:
  group: qlorajob.dev
  names:
    kind: QLoraJob
    plural: qlorajobs
    shortNames:
    - qlj
    singular: qlorajob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.step
      name: Step
      type: integer
    - jsonPath: .status.progress.loss
      name: Loss
      type: number
    - jsonPath: .status.attempt
      name: Attempt
      type: integer
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.failure.rank
      name: Rank
      priority: 1
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A QLoRA fine-tuning run on any number of GPUs.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            properties:
              activeDeadlineSeconds:
                description: A limit on the time of all attempts together. At it,
                  the job saves a checkpoint and fails.
                maximum: 2147483647
                minimum: 1
                type: integer
              dataset:
                description: The examples to learn from.
                properties:
                  columns:
                    description: Column names, where they differ from the usual ones.
                    properties:
                      completion:
                        description: The column with its completion.
                        maxLength: 256
                        minLength: 1
                        type: string
                      conversations:
                        description: The column with ShareGPT's turns.
                        maxLength: 256
                        minLength: 1
                        type: string
                      input:
                        description: The column with its optional input.
                        maxLength: 256
                        minLength: 1
                        type: string
                      instruction:
                        description: The column with an Alpaca instruction.
                        maxLength: 256
                        minLength: 1
                        type: string
                      messages:
                        description: The column with a chat's messages.
                        maxLength: 256
                        minLength: 1
                        type: string
                      output:
                        description: The column with its answer.
                        maxLength: 256
                        minLength: 1
                        type: string
                      prompt:
                        description: The column with a prompt.
                        maxLength: 256
                        minLength: 1
                        type: string
                      system:
                        description: The optional column with a system prompt.
                        maxLength: 256
                        minLength: 1
                        type: string
                      text:
                        description: The column with plain text.
                        maxLength: 256
                        minLength: 1
                        type: string
                      tools:
                        description: The optional column with the tools that a chat
                          may call.
                        maxLength: 256
                        minLength: 1
                        type: string
                    type: object
                  encoding:
                    description: 'The text encoding of the files, by its Python name,
                      such as `utf-8` or `cp1251`. Unset: it is detected.'
                    maxLength: 64
                    pattern: ^\w[\w -]*$
                    type: string
                  evalFraction:
                    default: 0.05
                    description: 'The share of rows held out to measure the loss before
                      and after. 0: no evaluation.'
                    maximum: 0.5
                    minimum: 0
                    type: number
                  format:
                    default: auto
                    description: The format of the rows. `auto` detects it from the
                      columns.
                    enum:
                    - auto
                    - chat
                    - sharegpt
                    - alpaca
                    - promptCompletion
                    - text
                    type: string
                  s3:
                    description: How to reach an `s3://` URI.
                    properties:
                      credentialsSecret:
                        description: 'A Secret with the keys `AWS_ACCESS_KEY_ID` and
                          `AWS_SECRET_ACCESS_KEY`. Unset: the pod''s own identity.'
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: 'The server''s URL. Unset: Amazon''s.'
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                      region:
                        description: The bucket's region.
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                    type: object
                  split:
                    description: 'Of a folder, read the files with this word in their
                      path. Unset: `train`, or all but test and validation.'
                    maxLength: 64
                    pattern: ^\w+$
                    type: string
                  tokenSecret:
                    description: 'A token for the hub, or a bearer token for HTTPS.
                      Unset: for the hub, the model''s.'
                    properties:
                      key:
                        default: token
                        description: The key that holds the value.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  uri:
                    description: |-
                      A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,
                      `s3://BUCKET/PATH`, `https://HOST/PATH` or `file:///PATH`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION],
                    s3://BUCKET/PATH, https://HOST/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|https|file)://'')
                    || !self.uri.contains(''://'')'
              distributed:
                default: {}
                description: Pods, GPUs and how they talk.
                properties:
                  gpusPerPod:
                    default: 1
                    description: Each pod's GPU limit, and its number of ranks. 0
                      trains on the CPU.
                    maximum: 16
                    minimum: 0
                    type: integer
                  launcher:
                    default: torchrun
                    description: What starts the ranks.
                    enum:
                    - torchrun
                    - accelerate
                    type: string
                  nccl:
                    description: NCCL's settings. A field that is unset sets no variable.
                    properties:
                      debug:
                        description: NCCL_DEBUG.
                        enum:
                        - VERSION
                        - WARN
                        - INFO
                        - TRACE
                        type: string
                      infiniband:
                        description: '`enabled` fails without InfiniBand (NCCL_NET=IB),
                          `disabled` sets NCCL_IB_DISABLE, `auto` leaves it to NCCL.'
                        enum:
                        - auto
                        - enabled
                        - disabled
                        type: string
                      socketInterface:
                        description: NCCL_SOCKET_IFNAME.
                        maxLength: 256
                        pattern: ^[\^=]{0,2}[-\w.,]+$
                        type: string
                    type: object
                  offload:
                    default: none
                    description: What ZeRO keeps in the host's memory. `all` adds
                      the weights, and needs `zero3`.
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                  pods:
                    default: 1
                    description: How many pods train together.
                    maximum: 256
                    minimum: 1
                    type: integer
                  processesPerPod:
                    description: 'Ranks in each pod on the CPU. Unset: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  strategy:
                    default: ddp
                    description: DeepSpeed's `zero1` shards the optimizer's state,
                      `zero2` the gradients too, and `zero3` the weights too.
                    enum:
                    - ddp
                    - zero1
                    - zero2
                    - zero3
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .processesPerPod
                  message: 'needs gpusPerPod: 0, since a pod with GPUs runs one process
                    for each'
                  rule: '!has(self.processesPerPod) || self.gpusPerPod == 0'
              failurePolicy:
                default: {}
                description: When to retry and when to give up. It can change at any
                  time.
                properties:
                  maxRetries:
                    default: 3
                    description: Retries for causes that may pass. The count starts
                      afresh at each new checkpoint.
                    maximum: 100
                    minimum: 0
                    type: integer
                  remediate:
                    default: true
                    description: After a failure that a setting can cure, try again
                      with that setting changed. The spec stays as it is.
                    type: boolean
                  stallTimeoutSeconds:
                    default: 600
                    description: How long every rank may show no sign of work before
                      the job counts as hung.
                    maximum: 86400
                    minimum: 5
                    type: integer
                  startTimeoutSeconds:
                    default: 1800
                    description: How long an attempt's containers may take to start.
                      The model's download does not count.
                    maximum: 604800
                    minimum: 5
                    type: integer
                type: object
              lora:
                default: {}
                description: The adapter's shape.
                properties:
                  alpha:
                    default: 32
                    description: Updates are scaled by alpha / rank.
                    maximum: 4096
                    minimum: 1
                    type: integer
                  dora:
                    default: false
                    description: 'DoRA: learn each row''s magnitude too. It is slower.'
                    type: boolean
                  dropout:
                    default: 0
                    description: Dropout on the adapter's input. Above 0, losses depend
                      on how a step is split.
                    exclusiveMaximum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  modulesToSave:
                    description: Layers to train whole and save with the adapter,
                      such as `lm_head`.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  rank:
                    default: 16
                    description: The rank of each update matrix.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  rsLora:
                    default: false
                    description: 'Rank-stabilised LoRA: scale by alpha over the square
                      root of the rank.'
                    type: boolean
                  targetModules:
                    default:
                    - all-linear
                    description: The last parts of the names of the layers to adapt,
                      or `all-linear` alone.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                type: object
              model:
                description: The model to fine-tune.
                properties:
                  cache:
                    description: 'Where downloads are kept: `pvc://CLAIM/PATH` or
                      `file:///PATH`. Unset: the pod''s own disk.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  chatTemplate:
                    description: A Jinja chat template, in place of the tokenizer's.
                      It is saved with the adapter.
                    maxLength: 32768
                    minLength: 1
                    type: string
                  tokenSecret:
                    description: A Hugging Face token, for gated and private models.
                    properties:
                      key:
                        default: token
                        description: The key that holds the value.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  trustRemoteCode:
                    default: false
                    description: Run the Python code in the model's repository. Pin
                      a revision that you have read.
                    type: boolean
                  uri:
                    description: '`hf://ORG/NAME[@REVISION]` (a bare `ORG/NAME` too),
                      `pvc://CLAIM/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(hf|pvc|file)://'')
                    || !self.uri.contains(''://'')'
                - fieldPath: .cache
                  message: must be pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.cache) || self.cache.matches(''^(pvc|file)://'')'
              output:
                description: Where the result goes. It outlives the job.
                properties:
                  merge:
                    default: false
                    description: 'Also write `merged/`: the unquantised base model
                      with the adapter added in.'
                    type: boolean
                  publish:
                    description: Copies of the result, made once it is safe in the
                      output.
                    items:
                      properties:
                        private:
                          default: true
                          description: Whether a new repository on the hub is private.
                          type: boolean
                        s3:
                          description: How to reach an `s3://` URI.
                          properties:
                            credentialsSecret:
                              description: 'A Secret with the keys `AWS_ACCESS_KEY_ID`
                                and `AWS_SECRET_ACCESS_KEY`. Unset: the pod''s own
                                identity.'
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: 'The server''s URL. Unset: Amazon''s.'
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                            region:
                              description: The bucket's region.
                              maxLength: 64
                              pattern: ^[-a-zA-Z0-9]+$
                              type: string
                          type: object
                        tokenSecret:
                          description: 'A token that may write to the hub. Unset:
                            the model''s.'
                          properties:
                            key:
                              default: token
                              description: The key that holds the value.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        uri:
                          description: '`hf://ORG/NAME` gets the merged model if there
                            is one, else the adapter. `s3://BUCKET/PATH` gets both.'
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be hf://ORG/NAME[@REVISION] or s3://BUCKET/PATH
                        rule: '!has(self.uri) || self.uri.matches(''^(hf|s3)://'')
                          || !self.uri.contains(''://'')'
                    maxItems: 4
                    type: array
                  s3:
                    description: How to reach an `s3://` URI.
                    properties:
                      credentialsSecret:
                        description: 'A Secret with the keys `AWS_ACCESS_KEY_ID` and
                          `AWS_SECRET_ACCESS_KEY`. Unset: the pod''s own identity.'
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: 'The server''s URL. Unset: Amazon''s.'
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                      region:
                        description: The bucket's region.
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                    type: object
                  uri:
                    description: |-
                      A folder for `adapter/`, `checkpoints/` and `report.json`: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH` or
                      `file:///PATH`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, s3://BUCKET/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|s3|file)://'')'
              pod:
                default: {}
                description: Settings of the pods. A change applies from the next
                  attempt.
                properties:
                  affinity:
                    description: As in a pod, without namespaces in the terms. A job's
                      own pods have the label `qlorajob.dev/job`.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum:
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
                                        required:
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
                                            enum:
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
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      maxItems: 16
                                      type: array
                                  type: object
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                              required:
                              - weight
                              - preference
                              type: object
                            maxItems: 8
                            type: array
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
                                            enum:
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
                                        required:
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
                                            enum:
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
                                        required:
                                        - key
                                        - operator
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
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                maxLength: 256
                                                type: string
                                              operator:
                                                enum:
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
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          maxItems: 16
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            maxLength: 63
                                            type: string
                                          maxProperties: 32
                                          type: object
                                      type: object
                                    topologyKey:
                                      maxLength: 256
                                      type: string
                                  required:
                                  - labelSelector
                                  - topologyKey
                                  type: object
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                              required:
                              - weight
                              - podAffinityTerm
                              type: object
                            maxItems: 8
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum:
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
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      maxItems: 16
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        maxLength: 63
                                        type: string
                                      maxProperties: 32
                                      type: object
                                  type: object
                                topologyKey:
                                  maxLength: 256
                                  type: string
                              required:
                              - labelSelector
                              - topologyKey
                              type: object
                            maxItems: 8
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                maxLength: 256
                                                type: string
                                              operator:
                                                enum:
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
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          maxItems: 16
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            maxLength: 63
                                            type: string
                                          maxProperties: 32
                                          type: object
                                      type: object
                                    topologyKey:
                                      maxLength: 256
                                      type: string
                                  required:
                                  - labelSelector
                                  - topologyKey
                                  type: object
                                weight:
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                              required:
                              - weight
                              - podAffinityTerm
                              type: object
                            maxItems: 8
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            maxLength: 256
                                            type: string
                                          operator:
                                            enum:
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
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      maxItems: 16
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        maxLength: 63
                                        type: string
                                      maxProperties: 32
                                      type: object
                                  type: object
                                topologyKey:
                                  maxLength: 256
                                  type: string
                              required:
                              - labelSelector
                              - topologyKey
                              type: object
                            maxItems: 8
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: Added to each pod.
                    maxProperties: 32
                    type: object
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
                          description: Its value.
                          maxLength: 8192
                          type: string
                        valueFrom:
                          description: Where its value comes from instead.
                          properties:
                            configMapKeyRef:
                              description: A key of a ConfigMap.
                              properties:
                                key:
                                  description: The key that holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: Its name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  description: Start even if it is missing.
                                  type: boolean
                              required:
                              - name
                              - key
                              type: object
                            secretKeyRef:
                              description: A key of a Secret.
                              properties:
                                key:
                                  description: The key that holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: Its name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  description: Start even if it is missing.
                                  type: boolean
                              required:
                              - name
                              - key
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  envFrom:
                    description: Secrets and ConfigMaps to take environment variables
                      from.
                    items:
                      properties:
                        configMapRef:
                          description: Every key of a ConfigMap.
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: Start even if it is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          description: Put before each name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        secretRef:
                          description: Every key of a Secret.
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: Start even if it is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    maxItems: 32
                    type: array
                  image:
                    description: 'Unset: the chart''s trainer image. For a script,
                      any image with `python3` 3.8 or newer and torch.'
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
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
                  ipcLock:
                    description: Add the capability IPC_LOCK, which RDMA needs. The
                      chart must allow it.
                    type: boolean
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Added to each pod.
                    maxProperties: 32
                    type: object
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Labels that a node must have.
                    maxProperties: 32
                    type: object
                  priorityClassName:
                    description: Any but Kubernetes' own `system-` classes.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  resources:
                    description: What each pod asks for.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The same, huge pages, and devices such as `rdma/ib`.
                          The GPU limit comes from `distributed.gpusPerPod`.
                        maxProperties: 8
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: '`cpu`, `memory` and `ephemeral-storage`. CPU
                          and memory that are not named grow with the pod''s ranks.'
                        maxProperties: 8
                        type: object
                    type: object
                  securityContext:
                    description: Whom the pods run as.
                    properties:
                      fsGroup:
                        description: 'The group that may write the volumes. Unset:
                          the chart''s, 1000.'
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      runAsGroup:
                        description: 'Unset: the chart''s, 1000.'
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      runAsUser:
                        description: 'Unset: the chart''s, 1000. With 0, the pods
                          no longer pass Pod Security `restricted`.'
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                  serviceAccountName:
                    description: For a cloud's workload identity. Its API token is
                      never mounted.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  sharedMemory:
                    description: 'The size of `/dev/shm`, whose use counts as memory.
                      Unset: 2Gi a rank.'
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    default: 120
                    description: How long an evicted pod has to finish its step and
                      save a checkpoint.
                    maximum: 3600
                    minimum: 0
                    type: integer
                  tolerations:
                    description: Taints that the pods accept.
                    items:
                      properties:
                        effect:
                          description: 'The taint''s effect. Unset: any.'
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: 'The taint''s key. Unset: any.'
                          maxLength: 256
                          type: string
                        operator:
                          description: How the taint's value is compared.
                          enum:
                          - Equal
                          - Exists
                          type: string
                        tolerationSeconds:
                          description: How long a NoExecute taint is tolerated.
                          type: integer
                        value:
                          description: The taint's value.
                          maxLength: 256
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                  volumeMounts:
                    description: Where they appear.
                    items:
                      properties:
                        mountPath:
                          description: Where it appears.
                          maxLength: 1024
                          pattern: ^/[^:]*$
                          type: string
                        name:
                          description: One of `volumes`.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        readOnly:
                          description: Mount it read-only.
                          type: boolean
                        subPath:
                          description: The part of the volume to mount.
                          maxLength: 1024
                          type: string
                      required:
                      - name
                      - mountPath
                      type: object
                    maxItems: 16
                    type: array
                  volumes:
                    description: More volumes. Those that the URIs name need no entry.
                    items:
                      properties:
                        configMap:
                          description: A ConfigMap.
                          properties:
                            name:
                              description: Its name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: Start even if it is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                        emptyDir:
                          description: Scratch space.
                          properties:
                            medium:
                              description: 'Unset: the node''s disk.'
                              enum:
                              - ""
                              - Memory
                              type: string
                            sizeLimit:
                              description: The pod is evicted beyond it.
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        name:
                          description: What `volumeMounts` calls it.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        persistentVolumeClaim:
                          description: A claim.
                          properties:
                            claimName:
                              description: A claim in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            readOnly:
                              description: Mount it read-only.
                              type: boolean
                          required:
                          - claimName
                          type: object
                        secret:
                          description: A Secret.
                          properties:
                            optional:
                              description: Start even if it is missing.
                              type: boolean
                            secretName:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - secretName
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                type: object
              quantization:
                default: {}
                description: How bitsandbytes stores the base model.
                properties:
                  bits:
                    default: 4
                    description: Bits for each weight of the base model. One that
                      is already quantised keeps its own settings.
                    enum:
                    - 4
                    - 8
                    type: integer
                  doubleQuant:
                    default: true
                    description: Quantise the quantisation constants too.
                    type: boolean
                  type:
                    default: nf4
                    description: The 4-bit number format.
                    enum:
                    - nf4
                    - fp4
                    type: string
                type: object
              script:
                description: Your own script, in place of the built-in trainer.
                properties:
                  args:
                    description: Its arguments, passed exactly as written.
                    items:
                      maxLength: 4096
                      type: string
                    maxItems: 128
                    type: array
                  guard:
                    default: true
                    description: Bind each rank's GPU, and correct a device map or
                      reentrant checkpointing that cannot work.
                    type: boolean
                  uri:
                    description: 'A Python file: `configmap://NAME/KEY`, `pvc://CLAIM/PATH`
                      or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be configmap://NAME/KEY, pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(configmap|pvc|file)://'')'
              suspend:
                default: false
                description: Save a checkpoint and free the GPUs. Set it back to resume.
                type: boolean
              training:
                default: {}
                description: The optimisation.
                properties:
                  batchSize:
                    default: 16
                    description: Examples for each optimizer step, over all ranks.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  checkpointEverySeconds:
                    default: 1800
                    description: One is also saved after the first step that ends
                      this long after the last one.
                    maximum: 604800
                    minimum: 1
                    type: integer
                  checkpointEverySteps:
                    default: 100
                    description: How often a checkpoint is saved.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  compile:
                    description: 'Compile each layer with `torch.compile`. It lengthens
                      the start, and no GPU has shown its gain yet. Unset: no.'
                    type: boolean
                  epochs:
                    description: 'Passes over the data. Unset: 1, unless `maxSteps`
                      is set.'
                    exclusiveMinimum: true
                    maximum: 10000
                    minimum: 0
                    type: number
                  gradientCheckpointing:
                    default: auto
                    description: Recompute activations to save memory, never reentrantly.
                      `auto` does so for as few layers as it must.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  keepCheckpoints:
                    default: 2
                    description: How many of the newest are kept.
                    maximum: 100
                    minimum: 1
                    type: integer
                  learningRate:
                    default: 0.0002
                    description: The highest learning rate.
                    exclusiveMinimum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  maxGradNorm:
                    default: 1
                    description: 'Gradients are clipped to this norm. 0: never.'
                    maximum: 1000000
                    minimum: 0
                    type: number
                  maxLength:
                    default: 2048
                    description: Tokens kept of each example, at most as many as the
                      model takes. The report counts the examples cut.
                    maximum: 1048576
                    minimum: 8
                    type: integer
                  maxSteps:
                    description: Optimizer steps, in place of `epochs`.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  microBatchSize:
                    description: 'Examples for each forward pass on one rank. It changes
                      memory and speed, not the result. Unset: what fits.'
                    maximum: 65536
                    minimum: 1
                    type: integer
                  optimizer:
                    default: adamw
                    description: All but `adamw` are bitsandbytes', and need the strategy
                      `ddp`.
                    enum:
                    - adamw
                    - adamw8bit
                    - pagedAdamw
                    - pagedAdamw8bit
                    type: string
                  precision:
                    default: auto
                    description: '`auto` is bf16 on GPUs that have it, else fp16 if
                      the model can bear it, else fp32, as on the CPU.'
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                  reportTo:
                    description: Where each step's loss also goes. MLflow and W&B
                      read their usual variables, from `pod.env`.
                    items:
                      enum:
                      - tensorboard
                      - mlflow
                      - wandb
                      type: string
                    maxItems: 3
                    type: array
                  schedule:
                    default: linear
                    description: How the learning rate falls to 0 after the warm-up,
                      if at all.
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                  seed:
                    default: 42
                    description: Decides the held-out rows, the order of examples
                      and the adapter's first weights.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  warmupRatio:
                    description: 'The share of the steps over which the learning rate
                      rises from 0. Unset: none.'
                    exclusiveMaximum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  warmupSteps:
                    description: The same as a number of steps.
                    maximum: 10000000
                    minimum: 0
                    type: integer
                  weightDecay:
                    default: 0
                    description: AdamW's weight decay.
                    maximum: 1
                    minimum: 0
                    type: number
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxSteps
                  message: cannot be set with epochs
                  rule: '!(has(self.epochs) && has(self.maxSteps))'
                - fieldPath: .warmupSteps
                  message: cannot be set with warmupRatio
                  rule: '!(has(self.warmupRatio) && has(self.warmupSteps))'
              ttlSecondsAfterFinished:
                description: How long a finished job's pods and their logs are kept.
                  The QLoraJob and its output stay.
                maximum: 2147483647
                minimum: 0
                type: integer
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
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.model) == has(oldSelf.model) && (!has(self.model) ||
                self.model == oldSelf.model)
            - fieldPath: .dataset
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.dataset) == has(oldSelf.dataset) && (!has(self.dataset)
                || self.dataset == oldSelf.dataset)
            - fieldPath: .output
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.output) == has(oldSelf.output) && (!has(self.output)
                || self.output == oldSelf.output)
            - fieldPath: .quantization
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.quantization) == has(oldSelf.quantization) && (!has(self.quantization)
                || self.quantization == oldSelf.quantization)
            - fieldPath: .lora
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.lora) == has(oldSelf.lora) && (!has(self.lora) || self.lora
                == oldSelf.lora)
            - fieldPath: .training
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.training) == has(oldSelf.training) && (!has(self.training)
                || self.training == oldSelf.training)
            - fieldPath: .distributed
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.distributed) == has(oldSelf.distributed) && (!has(self.distributed)
                || self.distributed == oldSelf.distributed)
            - fieldPath: .script
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.script) == has(oldSelf.script) && (!has(self.script)
                || self.script == oldSelf.script)
          status:
            default: {}
            properties:
              activeSeconds:
                description: The time of the attempts that have ended, for `activeDeadlineSeconds`.
                type: integer
              attempt:
                description: The current attempt's number.
                type: integer
              attempts:
                description: The last ten attempts.
                items:
                  properties:
                    checkpointStep:
                      description: The newest checkpoint that it reported.
                      type: integer
                    endTime:
                      description: When it succeeded or failed.
                      format: date-time
                      type: string
                    failure:
                      description: Why it failed.
                      properties:
                        evidence:
                          description: A few log lines, with credentials redacted.
                          items:
                            type: string
                          type: array
                        fix:
                          description: What to change.
                          type: string
                        message:
                          description: What happened.
                          type: string
                        node:
                          description: That pod's node.
                          type: string
                        pod:
                          description: The pod where it began.
                          type: string
                        rank:
                          description: The global rank where it began.
                          type: integer
                        reason:
                          description: The root cause, from the list in docs/causes.md.
                          type: string
                      required:
                      - reason
                      - message
                      - fix
                      type: object
                    fromStep:
                      description: The checkpoint that it resumed from, or 0. Absent
                        for a script, during set-up, and if it only exports.
                      type: integer
                    lastStep:
                      description: The last step that it reported.
                      type: integer
                    microBatchSize:
                      description: The one that its ranks used.
                      type: integer
                    number:
                      description: Counts from 1.
                      type: integer
                    podsSeen:
                      description: The indexes of the pods that have existed, until
                        it ends. One that goes missing was taken away.
                      items:
                        type: integer
                      type: array
                    queued:
                      description: It waits for Kueue.
                      type: boolean
                    remedy:
                      description: What was changed for the next attempt.
                      type: string
                    runningTime:
                      description: When all its pods were first seen running.
                      format: date-time
                      type: string
                    startTime:
                      description: When its objects were due to be created, or when
                        Kueue admitted it.
                      format: date-time
                      type: string
                    stoppedFor:
                      description: Why the operator has asked it to save and stop.
                      enum:
                      - Suspended
                      - DeadlineExceeded
                      type: string
                    uncheckpointedLayers:
                      description: How many layers kept their activations.
                      type: integer
                  required:
                  - number
                  - startTime
                  type: object
                type: array
              conditions:
                description: For `kubectl wait` and GitOps tools.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: Complete, Failed, Finished, Ready, Reconciling,
                        Stalled or Suspended.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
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
              failure:
                description: Why the job failed.
                properties:
                  evidence:
                    description: A few log lines, with credentials redacted.
                    items:
                      type: string
                    type: array
                  fix:
                    description: What to change.
                    type: string
                  message:
                    description: What happened.
                    type: string
                  node:
                    description: That pod's node.
                    type: string
                  pod:
                    description: The pod where it began.
                    type: string
                  rank:
                    description: The global rank where it began.
                    type: integer
                  reason:
                    description: The root cause, from the list in docs/causes.md.
                    type: string
                required:
                - reason
                - message
                - fix
                type: object
              images:
                description: Pinned at the first attempt, so that a chart upgrade
                  cannot alter a retry.
                properties:
                  supervisor:
                    description: The supervisor is copied from it.
                    type: string
                  trainer:
                    description: Used unless `spec.pod.image` is set.
                    type: string
                required:
                - trainer
                - supervisor
                type: object
              message:
                description: The job's state in a sentence.
                type: string
              observedGeneration:
                default: -1
                description: The generation of the spec that this status answers.
                type: integer
              optimisationsDropped:
                description: The fast paths that the trainer has tried and left out.
                  The result is the same without them.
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
              phase:
                description: Succeeded and Failed are final.
                enum:
                - Pending
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
              progress:
                description: How far the training is.
                properties:
                  etaSeconds:
                    description: Time left at this speed.
                    type: integer
                  loss:
                    description: The last step's mean loss over its supervised tokens.
                    type: number
                  step:
                    description: Optimizer steps made.
                    type: integer
                  tokensPerSecond:
                    description: Over all ranks, without padding.
                    type: integer
                  totalSteps:
                    description: Steps in all. Unknown for a script.
                    type: integer
                required:
                - step
                type: object
              reason:
                description: Why the job is waiting, restarting or failed.
                type: string
              remedies:
                description: What the operator has changed to cure earlier attempts'
                  failures.
                properties:
                  avoidedNodes:
                    description: Nodes with a bad GPU.
                    items:
                      type: string
                    type: array
                  gradientCheckpointing:
                    description: In place of the spec's.
                    enum:
                    - always
                    type: string
                  microBatchSize:
                    description: In place of the spec's, at the same global batch.
                    type: integer
                  sharedMemory:
                    description: In place of the spec's, unless that is larger.
                    type: string
                  uncheckpointedLayers:
                    description: The most layers that may keep their activations,
                      so that what a smaller micro-batch frees stays free.
                    type: integer
                type: object
              result:
                description: The main figures of `report.json`.
                properties:
                  evalLossAfter:
                    description: The same with the adapter.
                    type: number
                  evalLossBefore:
                    description: The base model's loss on the held-out rows.
                    type: number
                  rowsRead:
                    description: Rows in the dataset.
                    type: integer
                  rowsSkipped:
                    description: Rows left out because nothing in them could be learnt.
                    type: integer
                  rowsTruncated:
                    description: Rows cut at the maximum length.
                    type: integer
                type: object
              retries:
                description: Retries counted against `maxRetries` since the last checkpoint.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: qlorajob/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: qlorajob
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs], verbs: [list, watch]}
  # To set an owner reference that blocks deletion, the operator must be allowed to update the owner's finalizers.
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs/status, qlorajobs/finalizers], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps, services], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
---
# Source: qlorajob/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: qlorajob-edit
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs/status], verbs: [get]}
---
# Source: qlorajob/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: qlorajob-view
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs], verbs: [get, list, watch]}
  - {apiGroups: [qlorajob.dev], resources: [qlorajobs/status], verbs: [get]}

---
# Source: qlorajob/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: qlorajob
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: qlorajob}
subjects:
  - {kind: ServiceAccount, name: qlorajob, namespace: "qlorajob"}
---
# Source: qlorajob/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: qlorajob-election
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [qlorajob], verbs: [get, update]}
---
# Source: qlorajob/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: qlorajob-election
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: qlorajob-election}
subjects:
  - {kind: ServiceAccount, name: qlorajob, namespace: "qlorajob"}

---
# Source: qlorajob/templates/network.yaml
apiVersion: v1
kind: Service
metadata:
  name: qlorajob
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
# Source: qlorajob/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qlorajob
  namespace: "qlorajob"
  labels:
    app.kubernetes.io/name: qlorajob
    app.kubernetes.io/instance: "qlorajob"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: qlorajob
      app.kubernetes.io/instance: "qlorajob"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: qlorajob
        app.kubernetes.io/instance: "qlorajob"
        app.kubernetes.io/version: "0.1.0"
      annotations:
        checksum/defaults: "9bd024c677cac01649eb27567854c1b2dec1bbb7f70828cfd4f4b720f694b320"
    spec:
      serviceAccountName: qlorajob
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        runAsGroup: 1000
        runAsUser: 1000
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: qlorajob
              app.kubernetes.io/instance: "qlorajob"
      containers:
        - name: operator
          image: "qlorajob-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - operator
            - --defaults=/etc/qlorajob/defaults.yaml
            - --health-port=8080
            - --lease=$(POD_NAMESPACE)/qlorajob
            - --log-format=text
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          volumeMounts:
            - {name: defaults, mountPath: /etc/qlorajob}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: defaults
          configMap: {name: qlorajob}
        - name: tmp
          emptyDir: {}
