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
    allowedRuntimeClasses: ["*"]
    labelAvoidedNodes: false
    podGroups: {"scheduler-plugins-scheduler":"coscheduling","volcano":"volcano"}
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
    - jsonPath: .status.pods
      name: Pods
      priority: 1
      type: integer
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
                description: All attempts together may take this many seconds. At
                  the limit, the job saves a checkpoint and fails.
                maximum: 2147483647
                minimum: 1
                type: integer
              dataset:
                description: Names the data to train on.
                properties:
                  allow:
                    description: |-
                      `controlTokens` turns the control tokens that the rows' text quotes into real ones. The others turn a refusal
                      into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where nine rows in ten
                      are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.
                    items:
                      enum:
                      - controlTokens
                      - droppedText
                      - skippedRows
                      - unfinishedAnswers
                      type: string
                    maxItems: 4
                    type: array
                  azure:
                    description: How to reach an `az://` URI.
                    properties:
                      account:
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                          from the Secret or the pod's variables.
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                      credentialsSecret:
                        description: |-
                          A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  columns:
                    description: Column names, where they differ from the usual ones.
                    properties:
                      chosen:
                        description: The column with the better answer of a pair.
                        maxLength: 256
                        minLength: 1
                        type: string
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
                      images:
                        description: The optional column with an image or a list of
                          images, each a path beside the data or a file's bytes.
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
                      label:
                        description: The column that says whether a completion is
                          desirable, for KTO.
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
                      rejected:
                        description: The column with the worse one.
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
                  config:
                    description: A configuration that the dataset's README names under
                      `configs`. If it is unset, the default one is read.
                    maxLength: 256
                    minLength: 1
                    type: string
                  encoding:
                    description: The files' text encoding, by its Python name, such
                      as `utf-8` or `cp1251`. By default it is detected.
                    maxLength: 64
                    pattern: ^\w[\w -]*$
                    type: string
                  eval:
                    description: |-
                      The held-out rows, in place of `evalFraction`. Unless it sets `format` or `columns`, its rows are read as the
                      dataset's are. In the same bucket, repository or host, it is reached with the dataset's credentials.
                    properties:
                      allow:
                        description: |-
                          `controlTokens` turns the control tokens that the rows' text quotes into real ones. The others turn a refusal
                          into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where nine rows in ten
                          are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.
                        items:
                          enum:
                          - controlTokens
                          - droppedText
                          - skippedRows
                          - unfinishedAnswers
                          type: string
                        maxItems: 4
                        type: array
                      azure:
                        description: How to reach an `az://` URI.
                        properties:
                          account:
                            description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                              from the Secret or the pod's variables.
                            maxLength: 24
                            pattern: ^[a-z0-9]{3,24}$
                            type: string
                          credentialsSecret:
                            description: |-
                              A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                              used.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          endpoint:
                            description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                            maxLength: 256
                            pattern: ^https?://[^\s@]+$
                            type: string
                        type: object
                      columns:
                        description: Column names, where they differ from the usual
                          ones.
                        properties:
                          chosen:
                            description: The column with the better answer of a pair.
                            maxLength: 256
                            minLength: 1
                            type: string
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
                          images:
                            description: The optional column with an image or a list
                              of images, each a path beside the data or a file's bytes.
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
                          label:
                            description: The column that says whether a completion
                              is desirable, for KTO.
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
                          rejected:
                            description: The column with the worse one.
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
                            description: The optional column with the tools that a
                              chat may call.
                            maxLength: 256
                            minLength: 1
                            type: string
                        type: object
                      config:
                        description: A configuration that the dataset's README names
                          under `configs`. If it is unset, the default one is read.
                        maxLength: 256
                        minLength: 1
                        type: string
                      encoding:
                        description: The files' text encoding, by its Python name,
                          such as `utf-8` or `cp1251`. By default it is detected.
                        maxLength: 64
                        pattern: ^\w[\w -]*$
                        type: string
                      files:
                        description: Selects a folder's files by patterns for their
                          paths, such as `2026/*.jsonl`. It overrules `split`.
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                      format:
                        default: auto
                        description: The format of the rows. `auto` detects it from
                          the columns.
                        enum:
                        - auto
                        - chat
                        - sharegpt
                        - alpaca
                        - promptCompletion
                        - text
                        type: string
                      gcs:
                        description: How to reach a `gs://` URI.
                        properties:
                          credentialsSecret:
                            description: |-
                              A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                              is used.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          endpoint:
                            description: The server's URL. By default it is Google's.
                            maxLength: 256
                            pattern: ^https?://[^\s@]+$
                            type: string
                        type: object
                      ignore:
                        description: |-
                          These columns, and these keys of messages, are left out without a warning. Name one such as `images` or `label`
                          to train as if it were not there.
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      maxImagePixels:
                        description: |-
                          A larger image is scaled down to this many pixels before the model's processor gets it. With Qwen's models that
                          bounds an image's tokens. If it is unset, only the processor's own limit applies.
                        maximum: 67108864
                        minimum: 784
                        type: integer
                      s3:
                        description: How to reach an `s3://` URI.
                        properties:
                          credentialsSecret:
                            description: A Secret with the keys `AWS_ACCESS_KEY_ID`
                              and `AWS_SECRET_ACCESS_KEY`. By default the pod's identity
                              is used.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          endpoint:
                            description: The server's URL. By default it is Amazon's.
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
                        description: Selects a folder's files by a word in their path.
                          The default is `train`, or all but test and validation.
                        maxLength: 64
                        pattern: ^\w+$
                        type: string
                      tokenSecret:
                        description: A token for the hub, or a bearer token for HTTPS.
                          For the hub, the default is the model's token.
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
                          `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - uri
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .uri
                      message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION],
                        s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH, https://HOST/PATH
                        or file:///PATH
                      rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'')
                        || !self.uri.contains(''://'')'
                  evalFraction:
                    default: 0.05
                    description: The share of each source's rows that is held out
                      to measure the loss. With 0, nothing is evaluated.
                    maximum: 0.5
                    minimum: 0
                    type: number
                  files:
                    description: Selects a folder's files by patterns for their paths,
                      such as `2026/*.jsonl`. It overrules `split`.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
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
                  gcs:
                    description: How to reach a `gs://` URI.
                    properties:
                      credentialsSecret:
                        description: |-
                          A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                          is used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Google's.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  ignore:
                    description: |-
                      These columns, and these keys of messages, are left out without a warning. Name one such as `images` or `label`
                      to train as if it were not there.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  maxImagePixels:
                    description: |-
                      A larger image is scaled down to this many pixels before the model's processor gets it. With Qwen's models that
                      bounds an image's tokens. If it is unset, only the processor's own limit applies.
                    maximum: 67108864
                    minimum: 784
                    type: integer
                  mix:
                    description: Further sources to train on, each with its own place,
                      format and credentials.
                    items:
                      properties:
                        allow:
                          description: |-
                            `controlTokens` turns the control tokens that the rows' text quotes into real ones. The others turn a refusal
                            into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where nine rows in ten
                            are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.
                          items:
                            enum:
                            - controlTokens
                            - droppedText
                            - skippedRows
                            - unfinishedAnswers
                            type: string
                          maxItems: 4
                          type: array
                        azure:
                          description: How to reach an `az://` URI.
                          properties:
                            account:
                              description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                                from the Secret or the pod's variables.
                              maxLength: 24
                              pattern: ^[a-z0-9]{3,24}$
                              type: string
                            credentialsSecret:
                              description: |-
                                A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                                used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                          type: object
                        columns:
                          description: Column names, where they differ from the usual
                            ones.
                          properties:
                            chosen:
                              description: The column with the better answer of a
                                pair.
                              maxLength: 256
                              minLength: 1
                              type: string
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
                            images:
                              description: The optional column with an image or a
                                list of images, each a path beside the data or a file's
                                bytes.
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
                            label:
                              description: The column that says whether a completion
                                is desirable, for KTO.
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
                            rejected:
                              description: The column with the worse one.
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
                              description: The optional column with the tools that
                                a chat may call.
                              maxLength: 256
                              minLength: 1
                              type: string
                          type: object
                        config:
                          description: A configuration that the dataset's README names
                            under `configs`. If it is unset, the default one is read.
                          maxLength: 256
                          minLength: 1
                          type: string
                        encoding:
                          description: The files' text encoding, by its Python name,
                            such as `utf-8` or `cp1251`. By default it is detected.
                          maxLength: 64
                          pattern: ^\w[\w -]*$
                          type: string
                        files:
                          description: Selects a folder's files by patterns for their
                            paths, such as `2026/*.jsonl`. It overrules `split`.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        format:
                          default: auto
                          description: The format of the rows. `auto` detects it from
                            the columns.
                          enum:
                          - auto
                          - chat
                          - sharegpt
                          - alpaca
                          - promptCompletion
                          - text
                          type: string
                        gcs:
                          description: How to reach a `gs://` URI.
                          properties:
                            credentialsSecret:
                              description: |-
                                A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                                is used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The server's URL. By default it is Google's.
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                          type: object
                        ignore:
                          description: |-
                            These columns, and these keys of messages, are left out without a warning. Name one such as `images` or `label`
                            to train as if it were not there.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        maxImagePixels:
                          description: |-
                            A larger image is scaled down to this many pixels before the model's processor gets it. With Qwen's models that
                            bounds an image's tokens. If it is unset, only the processor's own limit applies.
                          maximum: 67108864
                          minimum: 784
                          type: integer
                        s3:
                          description: How to reach an `s3://` URI.
                          properties:
                            credentialsSecret:
                              description: A Secret with the keys `AWS_ACCESS_KEY_ID`
                                and `AWS_SECRET_ACCESS_KEY`. By default the pod's
                                identity is used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The server's URL. By default it is Amazon's.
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
                          description: Selects a folder's files by a word in their
                            path. The default is `train`, or all but test and validation.
                          maxLength: 64
                          pattern: ^\w+$
                          type: string
                        tokenSecret:
                          description: A token for the hub, or a bearer token for
                            HTTPS. For the hub, the default is the model's token.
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
                            `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        weight:
                          description: |-
                            This source's share of the examples, beside the other sources' weights. If it is unset, it is the source's number
                            of rows.
                          exclusiveMinimum: true
                          maximum: 1000000000000
                          minimum: 0
                          type: number
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION],
                          s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH,
                          https://HOST/PATH or file:///PATH
                        rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'')
                          || !self.uri.contains(''://'')'
                    maxItems: 16
                    minItems: 1
                    type: array
                  s3:
                    description: How to reach an `s3://` URI.
                    properties:
                      credentialsSecret:
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and
                          `AWS_SECRET_ACCESS_KEY`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Amazon's.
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
                    description: Selects a folder's files by a word in their path.
                      The default is `train`, or all but test and validation.
                    maxLength: 64
                    pattern: ^\w+$
                    type: string
                  tokenSecret:
                    description: A token for the hub, or a bearer token for HTTPS.
                      For the hub, the default is the model's token.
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
                      `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  weight:
                    description: |-
                      This source's share of the examples, beside the other sources' weights. If it is unset, it is the source's number
                      of rows.
                    exclusiveMinimum: true
                    maximum: 1000000000000
                    minimum: 0
                    type: number
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION],
                    s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH, https://HOST/PATH
                    or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'')
                    || !self.uri.contains(''://'')'
              distributed:
                default: {}
                description: |-
                  Sets the number of pods and GPUs, and how they share the work. If it is changed, the job saves a checkpoint and
                  goes on in the new shape.
                properties:
                  gpusPerPod:
                    default: 1
                    description: Each pod gets this many GPUs and runs one rank on
                      each. With 0, the job trains on the CPU.
                    maximum: 16
                    minimum: 0
                    type: integer
                  launcher:
                    default: torchrun
                    description: This program starts the ranks.
                    enum:
                    - torchrun
                    - accelerate
                    type: string
                  minPods:
                    description: |-
                      If not all pods can be placed, the job goes on with as few as this, and grows back once there is room. If it is
                      unset, the job needs all its pods.
                    maximum: 256
                    minimum: 1
                    type: integer
                  nccl:
                    description: Configures NCCL. A field that is unset sets no variable.
                    properties:
                      debug:
                        description: Sets NCCL_DEBUG, which is NCCL's log level.
                        enum:
                        - VERSION
                        - WARN
                        - INFO
                        - TRACE
                        type: string
                      efa:
                        description: |-
                          Each pod with GPUs gets this many of Amazon's EFA devices, and libfabric is told to use them. The image must have
                          the aws-ofi-nccl plug-in.
                        maximum: 64
                        minimum: 0
                        type: integer
                      infiniband:
                        description: |-
                          `enabled` sets NCCL_NET=IB, so the job fails without InfiniBand. `disabled` sets NCCL_IB_DISABLE, and `auto`
                          leaves the choice to NCCL.
                        enum:
                        - auto
                        - enabled
                        - disabled
                        type: string
                      socketInterface:
                        description: Sets NCCL_SOCKET_IFNAME, which chooses the network
                          interfaces that NCCL uses.
                        maxLength: 256
                        pattern: ^[\^=]{0,2}[-\w.,]+$
                        type: string
                    type: object
                  offload:
                    default: none
                    description: |-
                      Says what moves to the host's memory. `optimizer` moves the optimizer's state, and needs a ZeRO strategy. `all`
                      also moves the weights, and needs `fsdp`, `auto` or `zero3`.
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                  pods:
                    default: 1
                    description: This many pods train together.
                    maximum: 256
                    minimum: 1
                    type: integer
                  processesPerPod:
                    description: Each pod runs this many ranks when the job trains
                      on the CPU. If it is unset, each runs one.
                    maximum: 64
                    minimum: 1
                    type: integer
                  strategy:
                    default: ddp
                    description: |-
                      `ddp` keeps a full copy of everything on each rank. `fsdp` shards the model while it loads, within each pod if
                      that fits. `auto` is `ddp` if that fits, and otherwise `fsdp`. DeepSpeed's `zero1` shards the optimizer's state,
                      `zero2` also shards the gradients, and `zero3` also shards the weights, once each rank has loaded them all.
                    enum:
                    - ddp
                    - zero1
                    - zero2
                    - zero3
                    - fsdp
                    - auto
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .processesPerPod
                  message: 'needs gpusPerPod: 0, since a pod with GPUs runs one process
                    for each'
                  rule: '!has(self.processesPerPod) || self.gpusPerPod == 0'
                - fieldPath: .minPods
                  message: cannot be above pods
                  rule: '!has(self.minPods) || self.minPods <= self.pods'
              evaluation:
                description: Says how often the held-out loss is measured, and what
                  follows from it.
                properties:
                  everySteps:
                    description: |-
                      The held-out loss is measured each time this many steps have been made. It always is before the first step and
                      after the last.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  keepBest:
                    description: |-
                      If true, `adapter/` is the adapter with the lowest held-out loss, and not the last one. If it is unset, it is
                      true when `patience` is set.
                    type: boolean
                  patience:
                    description: The training ends once this many evaluations in a
                      row have not lowered the best loss.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  prompts:
                    description: The model answers each of these before and after
                      the training. The answers are in the report.
                    items:
                      maxLength: 4096
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                type: object
              failurePolicy:
                default: {}
                description: Says when to retry and when to give up. It can be changed
                  at any time.
                properties:
                  maxRetries:
                    default: 3
                    description: |-
                      A failure that may be temporary is retried up to this many times. The count starts again at each new
                      checkpoint.
                    maximum: 100
                    minimum: 0
                    type: integer
                  placementTimeoutSeconds:
                    description: |-
                      Pods that have a node wait this many seconds for the next of the others to get one. Then the job goes on with
                      fewer pods if it may, or else frees its GPUs and tries again. If it is unset, it is 300, or 60 with `minPods`.
                    maximum: 604800
                    minimum: 1
                    type: integer
                  remediate:
                    default: true
                    description: |-
                      If true, a failure that a setting can cure is retried with that setting changed. The spec itself stays as it
                      is.
                    type: boolean
                  stallTimeoutSeconds:
                    default: 600
                    description: The job counts as hung once no rank has shown a sign
                      of work for this many seconds.
                    maximum: 86400
                    minimum: 5
                    type: integer
                  startTimeoutSeconds:
                    default: 1800
                    description: |-
                      An attempt's containers must start within this many seconds. The model's download does not count. A job that has
                      run before waits for nodes without a limit, and then has this long to start on them.
                    maximum: 604800
                    minimum: 5
                    type: integer
                type: object
              lora:
                default: {}
                description: Configures the LoRA adapter.
                properties:
                  alpha:
                    default: 32
                    description: The updates are scaled by `alpha` divided by `rank`.
                    maximum: 4096
                    minimum: 1
                    type: integer
                  dora:
                    default: false
                    description: If true, DoRA is used, which also learns the magnitude
                      of each row. It is slower.
                    type: boolean
                  dropout:
                    default: 0
                    description: |-
                      This share of the adapter's input is dropped out. Above 0, the losses depend on how a step is split into
                      micro-batches.
                    exclusiveMaximum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  modulesToSave:
                    description: These layers, such as `lm_head`, are trained in full
                      and saved with the adapter.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  rank:
                    default: 16
                    description: This is the rank of each update matrix.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  rsLora:
                    default: false
                    description: If true, rank-stabilised LoRA is used, which scales
                      by `alpha` divided by the square root of `rank`.
                    type: boolean
                  targetModules:
                    default:
                    - all-linear
                    description: |-
                      The language model's layers whose names end in one of these are adapted. Llama's seven names, from `q_proj` to
                      `down_proj`, also select the layers that do their work in other families. `all-linear` selects every linear layer
                      and every expert, but no router, head or vision tower, and must be the only entry.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                type: object
              model:
                description: Names the model to fine-tune.
                properties:
                  adapter:
                    description: |-
                      The training starts from this PEFT adapter: a repository on the hub or a folder, spelled as `uri` is and reached
                      with this section's credentials. If it lies in the output of an unfinished job, this job waits for that one.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  addTokens:
                    description: These tokens are added to the tokenizer. Only their
                      own rows of the embedding and the head are trained.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 1024
                    minItems: 1
                    type: array
                  azure:
                    description: How to reach an `az://` URI.
                    properties:
                      account:
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                          from the Secret or the pod's variables.
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                      credentialsSecret:
                        description: |-
                          A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  cache:
                    description: 'Where downloads are kept: `pvc://CLAIM/PATH` or
                      `file:///PATH`. By default they go to the pod''s own disk.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  chatTemplate:
                    description: A Jinja chat template, in place of the tokenizer's.
                      It is saved with the adapter.
                    maxLength: 32768
                    minLength: 1
                    type: string
                  chatTemplateArgs:
                    description: |-
                      Variables for the chat template, such as `enable_thinking: false`. Give the same ones when you serve the
                      model.
                    maxProperties: 32
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  gcs:
                    description: How to reach a `gs://` URI.
                    properties:
                      credentialsSecret:
                        description: |-
                          A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                          is used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Google's.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  s3:
                    description: How to reach an `s3://` URI.
                    properties:
                      credentialsSecret:
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and
                          `AWS_SECRET_ACCESS_KEY`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Amazon's.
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
                    description: |-
                      `hf://ORG/NAME[@REVISION]` (a bare `ORG/NAME` too), or a folder: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,
                      `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH, s3://BUCKET/PATH,
                    gs://BUCKET/PATH, az://CONTAINER/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(hf|pvc|s3|gs|az|file)://'')
                    || !self.uri.contains(''://'')'
                - fieldPath: .cache
                  message: must be pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.cache) || self.cache.matches(''^(pvc|file)://'')'
                - fieldPath: .adapter
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH, s3://BUCKET/PATH,
                    gs://BUCKET/PATH, az://CONTAINER/PATH or file:///PATH
                  rule: '!has(self.adapter) || self.adapter.matches(''^(hf|pvc|s3|gs|az|file)://'')
                    || !self.adapter.contains(''://'')'
              objective:
                description: Says what the training minimises. If it is unset, the
                  job is a supervised fine-tuning.
                properties:
                  beta:
                    description: |-
                      Under `dpo` and `kto`, a higher value keeps the model closer to where it started. Under `orpo`, it weighs the
                      preference against the cross-entropy. If it is unset, it is 0.1.
                    exclusiveMinimum: true
                    maximum: 100
                    minimum: 0
                    type: number
                  desirableWeight:
                    description: Under `kto`, the loss of a desirable answer is multiplied
                      by this. If it is unset, it is 1.
                    exclusiveMinimum: true
                    maximum: 1000
                    minimum: 0
                    type: number
                  type:
                    default: sft
                    description: |-
                      `sft` learns the answers. `dpo` and `orpo` learn from pairs of a chosen and a rejected answer, and `kto` from
                      answers that are labelled as desirable or not.
                    enum:
                    - sft
                    - dpo
                    - kto
                    - orpo
                    type: string
                  undesirableWeight:
                    description: Under `kto`, the loss of an undesirable answer is
                      multiplied by this. If it is unset, it is 1.
                    exclusiveMinimum: true
                    maximum: 1000
                    minimum: 0
                    type: number
                type: object
              output:
                description: Says where the result is written. The result outlives
                  the job.
                properties:
                  azure:
                    description: How to reach an `az://` URI.
                    properties:
                      account:
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                          from the Secret or the pod's variables.
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                      credentialsSecret:
                        description: |-
                          A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  formats:
                    description: |-
                      The adapter is also written in these formats. `gguf` writes `gguf/adapter.gguf` for llama.cpp, and a Modelfile
                      for Ollama.
                    items:
                      enum:
                      - gguf
                      type: string
                    maxItems: 4
                    type: array
                  gcs:
                    description: How to reach a `gs://` URI.
                    properties:
                      credentialsSecret:
                        description: |-
                          A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                          is used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Google's.
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                    type: object
                  merge:
                    default: false
                    description: 'Also write `merged/`: the unquantised base model
                      with the adapter added in.'
                    type: boolean
                  mergeInto:
                    description: |-
                      The weights that the adapter is added to: the base model's `original` ones, or the `dequantized` ones that it was
                      trained against. `auto`, which is the default, takes those that give the lower loss on held-out rows.
                    enum:
                    - auto
                    - original
                    - dequantized
                    type: string
                  publish:
                    description: Copies of the result, made once it is safe in the
                      output.
                    items:
                      properties:
                        azure:
                          description: How to reach an `az://` URI.
                          properties:
                            account:
                              description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME`
                                from the Secret or the pod's variables.
                              maxLength: 24
                              pattern: ^[a-z0-9]{3,24}$
                              type: string
                            credentialsSecret:
                              description: |-
                                A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
                                used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                          type: object
                        gcs:
                          description: How to reach a `gs://` URI.
                          properties:
                            credentialsSecret:
                              description: |-
                                A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
                                is used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The server's URL. By default it is Google's.
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                          type: object
                        oci:
                          description: How to reach an `oci://` URI, and what its
                            image holds.
                          properties:
                            baseImage:
                              description: |-
                                An image to put under the result, as `REGISTRY/NAME:TAG` or `REGISTRY/NAME@sha256:DIGEST`. A KServe modelcar
                                needs one with a shell, such as BusyBox. An image volume needs none.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            ca:
                              description: 'A PEM file of certificate authorities
                                to trust beside the system''s: `configmap://NAME/KEY`
                                or `file:///PATH`.'
                              maxLength: 1024
                              minLength: 1
                              type: string
                            credentialsSecret:
                              description: |-
                                A Secret of the type `kubernetes.io/dockerconfigjson`, with a login that may push. By default the Docker config
                                of the job's user is read.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            plainHttp:
                              description: Reach the registry without TLS, so that
                                the login and the model travel unencrypted.
                              type: boolean
                            result:
                              description: What the image has in `/models`. By default
                                it is the merged model if there is one, else the adapter.
                              enum:
                              - adapter
                              - merged
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .ca
                            message: must be configmap://NAME/KEY or file:///PATH
                            rule: '!has(self.ca) || self.ca.matches(''^(configmap|file)://'')'
                        private:
                          default: true
                          description: Whether a new repository on the hub is private.
                          type: boolean
                        s3:
                          description: How to reach an `s3://` URI.
                          properties:
                            credentialsSecret:
                              description: A Secret with the keys `AWS_ACCESS_KEY_ID`
                                and `AWS_SECRET_ACCESS_KEY`. By default the pod's
                                identity is used.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: The server's URL. By default it is Amazon's.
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
                          description: A token that may write to the hub. The default
                            is the model's token.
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
                            `hf://ORG/NAME` and `oci://REGISTRY/NAME:TAG` get the merged model if there is one, else the adapter.
                            `s3://BUCKET/PATH`, `gs://BUCKET/PATH` and `az://CONTAINER/PATH` get both.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be hf://ORG/NAME[@REVISION], s3://BUCKET/PATH,
                          gs://BUCKET/PATH, az://CONTAINER/PATH or oci://REGISTRY/NAME:TAG
                        rule: '!has(self.uri) || self.uri.matches(''^(hf|s3|gs|az|oci)://'')
                          || !self.uri.contains(''://'')'
                    maxItems: 4
                    type: array
                  s3:
                    description: How to reach an `s3://` URI.
                    properties:
                      credentialsSecret:
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and
                          `AWS_SECRET_ACCESS_KEY`. By default the pod's identity is
                          used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: The server's URL. By default it is Amazon's.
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
                      A folder for `adapter/`, `checkpoints/` and `report.json`: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,
                      `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, s3://BUCKET/PATH, gs://BUCKET/PATH,
                    az://CONTAINER/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|s3|gs|az|file)://'')'
              pod:
                default: {}
                description: Configures the pods. A change applies from the next attempt,
                  or at once if the pods have not started.
                properties:
                  affinity:
                    description: |-
                      Sets the affinity as in a pod, except that terms cannot name namespaces. A job's own pods have the label
                      `qlorajob.dev/job`.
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
                    description: These annotations are added to each pod. Kueue's
                      topology annotations go here.
                    maxProperties: 32
                    type: object
                  env:
                    description: Sets environment variables in each pod.
                    items:
                      properties:
                        name:
                          description: This is the variable's name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        value:
                          description: This is the variable's value.
                          maxLength: 8192
                          type: string
                        valueFrom:
                          description: Takes the value from a Secret or a ConfigMap,
                            in place of `value`.
                          properties:
                            configMapKeyRef:
                              description: Takes the value from a key of a ConfigMap.
                              properties:
                                key:
                                  description: This key holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: This is the object's name, in the job's
                                    namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  description: If true, the pods start even if the
                                    object is missing.
                                  type: boolean
                              required:
                              - name
                              - key
                              type: object
                            secretKeyRef:
                              description: Takes the value from a key of a Secret.
                              properties:
                                key:
                                  description: This key holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: This is the object's name, in the job's
                                    namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  description: If true, the pods start even if the
                                    object is missing.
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
                    description: Takes environment variables from Secrets and ConfigMaps.
                    items:
                      properties:
                        configMapRef:
                          description: Turns every key of a ConfigMap into a variable.
                          properties:
                            name:
                              description: This is the object's name, in the job's
                                namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: If true, the pods start even if the object
                                is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          description: This text is put before each variable's name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        secretRef:
                          description: Turns every key of a Secret into a variable.
                          properties:
                            name:
                              description: This is the object's name, in the job's
                                namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: If true, the pods start even if the object
                                is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    maxItems: 32
                    type: array
                  image:
                    description: |-
                      The pods run this image. If it is unset, they run the chart's trainer image. A script can use any image that has
                      torch and `python3` 3.8 or newer.
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
                  imagePullSecrets:
                    description: These Secrets are used to pull images, in addition
                      to the chart's.
                    items:
                      properties:
                        name:
                          description: This is the Secret's name, in the job's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  ipcLock:
                    description: If true, the pods get the capability IPC_LOCK, which
                      RDMA needs. The chart must allow it.
                    type: boolean
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: These labels are added to each pod.
                    maxProperties: 32
                    type: object
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: The pods run only on nodes that have these labels.
                    maxProperties: 32
                    type: object
                  priorityClassName:
                    description: The pods get this priority class. Kubernetes' own
                      `system-` classes are not allowed.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  resourceClaims:
                    description: The pods get these devices through dynamic resource
                      allocation.
                    items:
                      properties:
                        gpus:
                          description: |-
                            If true, the claim supplies the `distributed.gpusPerPod` GPUs of each pod, and none are requested from a device
                            plugin. If it is unset, that holds for an entry named `gpu` or `gpus`.
                          type: boolean
                        name:
                          description: This name tells the entry from the others.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceClaimName:
                          description: All pods share this ResourceClaim.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        resourceClaimTemplateName:
                          description: Each pod gets a claim of its own from this
                            ResourceClaimTemplate.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 8
                    type: array
                  resources:
                    description: Sets each pod's resource requests and limits.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: |-
                          Each pod is limited to this much `cpu`, `memory`, `ephemeral-storage`, huge pages, and devices such as `rdma/ib`.
                          The GPU limit comes from `distributed.gpusPerPod`.
                        maxProperties: 8
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: |-
                          Each pod requests this much `cpu`, `memory` and `ephemeral-storage`. If CPU or memory is not given, its request
                          grows with the number of ranks in the pod. If storage is not given, room for the model's download is requested.
                        maxProperties: 8
                        type: object
                    type: object
                  runtimeClassName:
                    description: The pods run under this RuntimeClass. If it is unset,
                      pods with GPUs get the chart's.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                  schedulerName:
                    description: This scheduler places the pods. For Volcano and for
                      coscheduling, the operator adds a PodGroup.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                  securityContext:
                    description: Sets the user and the groups that the pods run as.
                    properties:
                      fsGroup:
                        description: This group may write to the volumes. If it is
                          unset, the chart's value applies, which is 1000 by default.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      runAsGroup:
                        description: The pods run as this group. If it is unset, the
                          chart's value applies, which is 1000 by default.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      runAsUser:
                        description: |-
                          The pods run as this user. If it is unset, the chart's value applies, which is 1000 by default. With 0, the pods
                          no longer pass the Pod Security level `restricted`.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                  serviceAccountName:
                    description: The pods run under this service account, for a cloud's
                      workload identity. Its API token is never mounted.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  sharedMemory:
                    description: Sets the size of `/dev/shm`, whose contents count
                      as the pod's memory. If it is unset, each rank gets 2Gi.
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    default: 120
                    description: An evicted pod has this many seconds to finish its
                      step and save a checkpoint.
                    maximum: 3600
                    minimum: 0
                    type: integer
                  tolerations:
                    description: The pods tolerate these taints.
                    items:
                      properties:
                        effect:
                          description: This is the taint's effect. If it is unset,
                            any effect matches.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: This is the taint's key. If it is unset, any
                            key matches.
                          maxLength: 256
                          type: string
                        operator:
                          description: '`Equal` compares the taint''s value with `value`,
                            and `Exists` accepts any value.'
                          enum:
                          - Equal
                          - Exists
                          type: string
                        tolerationSeconds:
                          description: A NoExecute taint is tolerated for this many
                            seconds.
                          type: integer
                        value:
                          description: This is the taint's value.
                          maxLength: 256
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                  volumeMounts:
                    description: Says where the entries of `volumes` are mounted.
                    items:
                      properties:
                        mountPath:
                          description: The volume appears at this path.
                          maxLength: 1024
                          pattern: ^/[^:]*$
                          type: string
                        name:
                          description: This is the name of an entry in `volumes`.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        readOnly:
                          description: If true, the volume is mounted read-only.
                          type: boolean
                        subPath:
                          description: Only this part of the volume is mounted.
                          maxLength: 1024
                          type: string
                      required:
                      - name
                      - mountPath
                      type: object
                    maxItems: 16
                    type: array
                  volumes:
                    description: Adds volumes to each pod. A volume that one of the
                      job's URIs names needs no entry.
                    items:
                      properties:
                        configMap:
                          description: Makes a volume from a ConfigMap.
                          properties:
                            name:
                              description: This is the object's name, in the job's
                                namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: If true, the pods start even if the object
                                is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                        emptyDir:
                          description: Makes an empty volume for scratch files.
                          properties:
                            medium:
                              description: '`Memory` keeps the files in memory. If
                                it is unset, they are on the node''s disk.'
                              enum:
                              - ""
                              - Memory
                              type: string
                            sizeLimit:
                              description: The pod is evicted if the volume grows
                                beyond this size.
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        name:
                          description: '`volumeMounts` refers to the volume by this
                            name.'
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        persistentVolumeClaim:
                          description: Makes a volume from a PersistentVolumeClaim.
                          properties:
                            claimName:
                              description: This is the claim's name, in the job's
                                namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            readOnly:
                              description: If true, the claim is mounted read-only.
                              type: boolean
                          required:
                          - claimName
                          type: object
                        secret:
                          description: Makes a volume from a Secret.
                          properties:
                            optional:
                              description: If true, the pods start even if the Secret
                                is missing.
                              type: boolean
                            secretName:
                              description: This is the Secret's name, in the job's
                                namespace.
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
                description: Says how bitsandbytes stores the base model.
                properties:
                  bits:
                    default: 4
                    description: |-
                      Each weight of the base model is stored in this many bits. With 16 nothing is quantised, which is plain LoRA. A
                      model that bitsandbytes has quantised already keeps its own settings.
                    enum:
                    - 4
                    - 8
                    - 16
                    type: integer
                  doubleQuant:
                    default: true
                    description: If true, the quantisation constants are quantised
                      too, which saves more memory.
                    type: boolean
                  type:
                    default: nf4
                    description: 4-bit weights are stored in this number format.
                    enum:
                    - nf4
                    - fp4
                    type: string
                type: object
              script:
                description: Runs your own script in place of the built-in trainer.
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
                description: If true, the job saves a checkpoint and frees its GPUs.
                  Set it back to false to resume.
                type: boolean
              training:
                default: {}
                description: |-
                  Sets the length of the run, the batch, the optimizer and the checkpoints. Only `microBatchSize` and
                  `gradientCheckpointing` can be changed later.
                properties:
                  batchSize:
                    default: 16
                    description: Each optimizer step takes this many examples, counted
                      over all ranks.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  checkpointEverySeconds:
                    default: 1800
                    description: A checkpoint is also saved after the first step that
                      ends this many seconds after the last checkpoint.
                    maximum: 604800
                    minimum: 1
                    type: integer
                  checkpointEverySteps:
                    default: 100
                    description: A checkpoint is saved each time this many steps have
                      been made.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  compile:
                    description: |-
                      If true, each layer is compiled with `torch.compile`. That lengthens the start, and its gain has not been
                      measured on a GPU. It is off if unset.
                    type: boolean
                  epochs:
                    description: Training goes through the data this many times. If
                      neither this nor `maxSteps` is set, it goes through once.
                    exclusiveMinimum: true
                    maximum: 10000
                    minimum: 0
                    type: number
                  gradientCheckpointing:
                    default: auto
                    description: |-
                      Recomputes activations in the backward pass to save memory, always in the non-reentrant way. `auto` does so for
                      only as many layers as it must.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  keepCheckpoints:
                    default: 2
                    description: This many of the newest checkpoints are kept.
                    maximum: 100
                    minimum: 1
                    type: integer
                  learningRate:
                    default: 0.0002
                    description: This is the peak learning rate.
                    exclusiveMinimum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  maxGradNorm:
                    default: 1
                    description: Gradients are clipped to this norm. 0 turns clipping
                      off.
                    maximum: 1000000
                    minimum: 0
                    type: number
                  maxLength:
                    default: 2048
                    description: |-
                      Each example is truncated to this many tokens, or to the model's own limit if that is lower. The report counts
                      the truncated examples.
                    maximum: 1048576
                    minimum: 8
                    type: integer
                  maxSteps:
                    description: Training runs for this many optimizer steps. It cannot
                      be set together with `epochs`.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  microBatchSize:
                    description: The most examples in one forward pass on a rank.
                      A pass never gets more tokens than fit in memory.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  optimizer:
                    default: adamw
                    description: Chooses the optimizer. All but `adamw` come from
                      bitsandbytes and need the strategy `ddp`.
                    enum:
                    - adamw
                    - adamw8bit
                    - pagedAdamw
                    - pagedAdamw8bit
                    type: string
                  precision:
                    default: auto
                    description: |-
                      Sets the compute precision. `auto` chooses bf16 on GPUs that have it, or else fp16 if that is safe for the model,
                      or else fp32. On the CPU it chooses fp32.
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                  reportTo:
                    description: |-
                      Each step's loss is also sent to these trackers. MLflow and W&B read their usual environment variables, which you
                      can set in `pod.env`.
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
                    description: After the warm-up, `linear` and `cosine` lower the
                      learning rate to 0, and `constant` keeps it.
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                  seed:
                    default: 42
                    description: The seed decides which rows are held out, the order
                      of the examples and the adapter's initial weights.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  warmupRatio:
                    description: |-
                      The learning rate rises from 0 over this share of the steps. If neither this nor `warmupSteps` is set, there is
                      no warm-up.
                    exclusiveMaximum: true
                    maximum: 1
                    minimum: 0
                    type: number
                  warmupSteps:
                    description: The learning rate rises from 0 over this many steps.
                      It cannot be set together with `warmupRatio`.
                    maximum: 10000000
                    minimum: 0
                    type: integer
                  weightDecay:
                    default: 0
                    description: Sets AdamW's weight decay.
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
                description: |-
                  A finished job's pods and their logs are deleted after this many seconds. The QLoraJob and its output are
                  kept.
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
            - fieldPath: .script
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.script) == has(oldSelf.script) && (!has(self.script)
                || self.script == oldSelf.script)
            - fieldPath: .objective
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.objective) == has(oldSelf.objective) && (!has(self.objective)
                || self.objective == oldSelf.objective)
            - fieldPath: .evaluation
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.evaluation) == has(oldSelf.evaluation) && (!has(self.evaluation)
                || self.evaluation == oldSelf.evaluation)
            - fieldPath: .training
              message: 'defines the training and cannot change: apply the manifest
                under a new name'
              rule: has(self.training.epochs) == has(oldSelf.training.epochs) && (!has(self.training.epochs)
                || self.training.epochs == oldSelf.training.epochs) && has(self.training.maxSteps)
                == has(oldSelf.training.maxSteps) && (!has(self.training.maxSteps)
                || self.training.maxSteps == oldSelf.training.maxSteps) && has(self.training.batchSize)
                == has(oldSelf.training.batchSize) && (!has(self.training.batchSize)
                || self.training.batchSize == oldSelf.training.batchSize) && has(self.training.learningRate)
                == has(oldSelf.training.learningRate) && (!has(self.training.learningRate)
                || self.training.learningRate == oldSelf.training.learningRate) &&
                has(self.training.schedule) == has(oldSelf.training.schedule) && (!has(self.training.schedule)
                || self.training.schedule == oldSelf.training.schedule) && has(self.training.warmupRatio)
                == has(oldSelf.training.warmupRatio) && (!has(self.training.warmupRatio)
                || self.training.warmupRatio == oldSelf.training.warmupRatio) && has(self.training.warmupSteps)
                == has(oldSelf.training.warmupSteps) && (!has(self.training.warmupSteps)
                || self.training.warmupSteps == oldSelf.training.warmupSteps) && has(self.training.optimizer)
                == has(oldSelf.training.optimizer) && (!has(self.training.optimizer)
                || self.training.optimizer == oldSelf.training.optimizer) && has(self.training.weightDecay)
                == has(oldSelf.training.weightDecay) && (!has(self.training.weightDecay)
                || self.training.weightDecay == oldSelf.training.weightDecay) && has(self.training.maxGradNorm)
                == has(oldSelf.training.maxGradNorm) && (!has(self.training.maxGradNorm)
                || self.training.maxGradNorm == oldSelf.training.maxGradNorm) && has(self.training.maxLength)
                == has(oldSelf.training.maxLength) && (!has(self.training.maxLength)
                || self.training.maxLength == oldSelf.training.maxLength) && has(self.training.precision)
                == has(oldSelf.training.precision) && (!has(self.training.precision)
                || self.training.precision == oldSelf.training.precision) && has(self.training.compile)
                == has(oldSelf.training.compile) && (!has(self.training.compile) ||
                self.training.compile == oldSelf.training.compile) && has(self.training.checkpointEverySteps)
                == has(oldSelf.training.checkpointEverySteps) && (!has(self.training.checkpointEverySteps)
                || self.training.checkpointEverySteps == oldSelf.training.checkpointEverySteps)
                && has(self.training.checkpointEverySeconds) == has(oldSelf.training.checkpointEverySeconds)
                && (!has(self.training.checkpointEverySeconds) || self.training.checkpointEverySeconds
                == oldSelf.training.checkpointEverySeconds) && has(self.training.keepCheckpoints)
                == has(oldSelf.training.keepCheckpoints) && (!has(self.training.keepCheckpoints)
                || self.training.keepCheckpoints == oldSelf.training.keepCheckpoints)
                && has(self.training.reportTo) == has(oldSelf.training.reportTo) &&
                (!has(self.training.reportTo) || self.training.reportTo == oldSelf.training.reportTo)
                && has(self.training.seed) == has(oldSelf.training.seed) && (!has(self.training.seed)
                || self.training.seed == oldSelf.training.seed)
          status:
            default: {}
            properties:
              activeSeconds:
                description: The time of the attempts that have ended, for `activeDeadlineSeconds`.
                type: integer
              applied:
                description: The changeable settings that the current attempt began
                  with. The operator tells an edit by them.
                properties:
                  podHash:
                    description: A hash of `pod`.
                    type: string
                  pods:
                    description: The number of pods that the spec asked for.
                    type: integer
                  trainingHash:
                    description: A hash of the micro-batch, the checkpointing and
                      the rest of `distributed`.
                    type: string
                required:
                - pods
                - trainingHash
                - podHash
                type: object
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
                          description: Advice on what to change.
                          type: string
                        function:
                          description: The function that raised the error, or that
                            the rank is stuck in.
                          type: string
                        gpu:
                          description: 'That rank''s GPU: its UUID, or else its index
                            in the pod.'
                          type: string
                        library:
                          description: The package that raised the error. It is absent
                            if the script's own code did.
                          type: string
                        libraryVersion:
                          description: That package's installed version.
                          type: string
                        message:
                          description: A description of what happened.
                          type: string
                        node:
                          description: That pod's node.
                          type: string
                        phase:
                          description: What the rank was doing, such as loading, forward,
                            backward, evaluation or saving.
                          type: string
                        pod:
                          description: The pod where the failure began.
                          type: string
                        rank:
                          description: The global rank where the failure began.
                          type: integer
                        reason:
                          description: The root cause, from the list in docs/causes.md.
                          type: string
                        rows:
                          description: The file and line of the examples that it was
                            working on, up to 32, or of those to blame if that is
                            known.
                          items:
                            type: string
                          type: array
                        step:
                          description: The step that it was making, or the one after
                            which it was evaluating or saving.
                          type: integer
                        userLine:
                          description: The innermost line of the script's own code
                            on the way there, as file:line.
                          type: string
                      required:
                      - reason
                      - message
                      - fix
                      type: object
                    fromStep:
                      description: The checkpoint that it resumed from, or 0. It is
                        absent for a script, in set-up, and if it only exports.
                      type: integer
                    gpusPerPod:
                      description: How many GPUs each of them has.
                      type: integer
                    lastStep:
                      description: The last step that it reported.
                      type: integer
                    longestExampleTokens:
                      description: The length of the longest example, which is the
                        smallest that a micro-batch can be made.
                      type: integer
                    microBatchSize:
                      description: The most examples that its ranks put in a micro-batch.
                      type: integer
                    microBatchTokens:
                      description: The most tokens that its ranks put in a micro-batch.
                      type: integer
                    number:
                      description: The attempt's number, counted from 1.
                      type: integer
                    placedTime:
                      description: When the last of those got its node.
                      format: date-time
                      type: string
                    pods:
                      description: How many pods it has.
                      type: integer
                    podsPlaced:
                      description: How many of them have got a node.
                      type: integer
                    podsSeen:
                      description: The indexes of the pods that have existed, until
                        it ends. One that goes missing was taken away.
                      items:
                        type: integer
                      type: array
                    preemptions:
                      description: How often Kueue has sent it back to the queue.
                        Its steps and times are those since it was last admitted.
                      type: integer
                    queued:
                      description: Whether the attempt is waiting for Kueue to admit
                        it.
                      type: boolean
                    ranksPerPod:
                      description: How many ranks each of them runs.
                      type: integer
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
                      - Edited
                      - Shrunk
                      - Grown
                      type: string
                    straggler:
                      description: The last rank that was found to hold the others
                        back.
                      properties:
                        node:
                          description: That pod's node.
                          type: string
                        pod:
                          description: Its pod.
                          type: string
                        rank:
                          description: The global rank that holds the others back.
                          type: integer
                        slowdown:
                          description: Its compute time for each token, over the median
                            of the other ranks'.
                          type: number
                      required:
                      - rank
                      - slowdown
                      type: object
                    trainingTime:
                      description: When it was first seen to have made a step. For
                        a script, this is when its pods ran.
                      format: date-time
                      type: string
                    uncheckpointedLayers:
                      description: How many layers kept their activations in the largest
                        micro-batch.
                      type: integer
                  required:
                  - number
                  - startTime
                  type: object
                type: array
              conditions:
                description: The standard conditions, for `kubectl wait` and GitOps
                  tools.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    reason:
                      description: The cause, in one CamelCase word.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: 'The condition: Complete, Failed, Finished, Ready,
                        Reconciling, Stalled, Suspended or Waiting.'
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
              downloadBytes:
                description: The size of the model's download, which later attempts
                  request as ephemeral storage.
                type: integer
              failure:
                description: Why the job failed.
                properties:
                  evidence:
                    description: A few log lines, with credentials redacted.
                    items:
                      type: string
                    type: array
                  fix:
                    description: Advice on what to change.
                    type: string
                  function:
                    description: The function that raised the error, or that the rank
                      is stuck in.
                    type: string
                  gpu:
                    description: 'That rank''s GPU: its UUID, or else its index in
                      the pod.'
                    type: string
                  library:
                    description: The package that raised the error. It is absent if
                      the script's own code did.
                    type: string
                  libraryVersion:
                    description: That package's installed version.
                    type: string
                  message:
                    description: A description of what happened.
                    type: string
                  node:
                    description: That pod's node.
                    type: string
                  phase:
                    description: What the rank was doing, such as loading, forward,
                      backward, evaluation or saving.
                    type: string
                  pod:
                    description: The pod where the failure began.
                    type: string
                  rank:
                    description: The global rank where the failure began.
                    type: integer
                  reason:
                    description: The root cause, from the list in docs/causes.md.
                    type: string
                  rows:
                    description: The file and line of the examples that it was working
                      on, up to 32, or of those to blame if that is known.
                    items:
                      type: string
                    type: array
                  step:
                    description: The step that it was making, or the one after which
                      it was evaluating or saving.
                    type: integer
                  userLine:
                    description: The innermost line of the script's own code on the
                      way there, as file:line.
                    type: string
                required:
                - reason
                - message
                - fix
                type: object
              fewestPods:
                description: The fewest pods whose memory holds the model, once that
                  is known.
                type: integer
              hasRun:
                description: Whether an earlier attempt has run. Such a job waits
                  for nodes without a time limit.
                type: boolean
              images:
                description: The images, which are pinned at the first attempt so
                  that a chart upgrade cannot alter a retry.
                properties:
                  supervisor:
                    description: The image that the supervisor is copied from.
                    type: string
                  trainer:
                    description: The trainer's image, which is used unless `spec.pod.image`
                      is set.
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
                      description: The name of the fast path.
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
                description: Where the job is in its life. Succeeded and Failed are
                  final.
                enum:
                - Pending
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
              pods:
                description: How many pods the job trains with.
                type: integer
              podsReason:
                description: Why it has that many, in a sentence.
                type: string
              progress:
                description: How far the training is.
                properties:
                  bestEvalLoss:
                    description: The lowest such loss after any step.
                    type: number
                  bestStep:
                    description: The step after which it was measured.
                    type: integer
                  etaSeconds:
                    description: The time that is left at this speed.
                    type: integer
                  evalLoss:
                    description: The latest loss on the held-out rows.
                    type: number
                  loss:
                    description: The last step's loss. Under `sft`, that is the mean
                      over its supervised tokens.
                    type: number
                  rewardAccuracy:
                    description: Under a preference objective, the share of the last
                      step's examples that the model ranks as the data does.
                    type: number
                  rewardMargin:
                    description: By how much the rewards of that step's better answers
                      exceed those of its worse ones, on average.
                    type: number
                  step:
                    description: The number of optimizer steps made so far.
                    type: integer
                  tokensPerSecond:
                    description: The training's speed over all ranks, without padding.
                    type: integer
                  totalSteps:
                    description: The number of steps in the whole training. It is
                      unknown for a script.
                    type: integer
                required:
                - step
                type: object
              reason:
                description: Why the job is waiting, restarting or failed.
                type: string
              rejectedEdit:
                description: What is wrong with the last edit of the spec. The attempt
                  that is under way goes on without it.
                type: string
              remedies:
                description: What the operator has changed to cure earlier attempts'
                  failures.
                properties:
                  avoidedNodes:
                    description: The nodes that the pods avoid, because they have
                      a bad GPU or keep failing to start them.
                    items:
                      type: string
                    type: array
                  gpuRotation:
                    description: By how many places the ranks are moved along each
                      pod's GPUs, to see whether a crash follows a GPU.
                    type: integer
                  gradientCheckpointing:
                    description: It is used in place of the spec's setting.
                    enum:
                    - always
                    type: string
                  microBatchSize:
                    description: The most examples in a micro-batch, in place of the
                      spec's. The global batch stays the same.
                    type: integer
                  microBatchTokens:
                    description: The most tokens in a micro-batch.
                    type: integer
                  sharedMemory:
                    description: The size of `/dev/shm`, in place of the spec's unless
                      that is larger.
                    type: string
                  uncheckpointedLayers:
                    description: The most layers that may keep their activations,
                      so that what a smaller micro-batch frees stays free.
                    type: integer
                type: object
              result:
                description: The main figures of `report.json`. Until the job has
                  succeeded, it holds only the warnings, if there are any.
                properties:
                  adapterStep:
                    description: 'The step whose adapter was saved: the last one,
                      or the best one if that is kept.'
                    type: integer
                  bestStep:
                    description: The step with the lowest held-out loss.
                    type: integer
                  evalLossAfter:
                    description: The saved adapter's loss on the held-out rows.
                    type: number
                  evalLossBefore:
                    description: The loss on the held-out rows before the first step.
                    type: number
                  evalRewardAccuracy:
                    description: Under a preference objective, the saved adapter's
                      reward accuracy on the held-out rows.
                    type: number
                  evalRewardMargin:
                    description: Its reward margin on those rows.
                    type: number
                  rowsRead:
                    description: The number of rows in the dataset.
                    type: integer
                  rowsSkipped:
                    description: The number of rows that were left out because nothing
                      in them could be learnt.
                    type: integer
                  rowsTruncated:
                    description: The number of rows that were cut at the maximum length.
                    type: integer
                  stoppedEarly:
                    description: It is true if `spec.evaluation.patience` ended the
                      training.
                    type: boolean
                  warnings:
                    description: |-
                      Sentences about what did not stop the training but deserves a look. Those about the data give a count and a first
                      row, and appear as soon as the data has been read.
                    items:
                      type: string
                    type: array
                type: object
              retries:
                description: The retries that have counted against `maxRetries` since
                  the last checkpoint.
                type: integer
              straggler:
                description: The rank that holds the others back now, if one does.
                properties:
                  node:
                    description: That pod's node.
                    type: string
                  pod:
                    description: Its pod.
                    type: string
                  rank:
                    description: The global rank that holds the others back.
                    type: integer
                  slowdown:
                    description: Its compute time for each token, over the median
                      of the other ranks'.
                    type: number
                required:
                - rank
                - slowdown
                type: object
              waitingFor:
                description: The jobs that must succeed before this one starts.
                items:
                  properties:
                    deleted:
                      description: It is true if the other job was deleted. This one
                        then waits for a successor with the same output.
                      type: boolean
                    field:
                      description: The field of this job's spec that names what the
                        other job writes.
                      type: string
                    name:
                      description: The other job's name.
                      type: string
                    since:
                      description: When the wait began. A job that had finished by
                        then cannot end it.
                      format: date-time
                      type: string
                    uid:
                      description: Its uid.
                      type: string
                  required:
                  - field
                  - name
                  - uid
                  - since
                  type: object
                type: array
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
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [get, create, delete]}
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
        checksum/defaults: "df811803d4b9a08f0655cfd73a7a137fc61f3d749624d45ceeb80c10deff3cd9"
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
