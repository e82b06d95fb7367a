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
    - name: Pods
      type: integer
      jsonPath: .status.pods
      priority: 1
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
                    description: '`hf://ORG/NAME[@REVISION]` (a bare `ORG/NAME` too), or a folder: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,

                      `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  adapter:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'The training starts from this PEFT adapter: a repository on the hub or a folder, spelled
                      as `uri` is and reached

                      with this section''s credentials. If it lies in the output of an unfinished job, this job waits for
                      that one.'
                  addTokens:
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 1024
                    minItems: 1
                    type: array
                    description: These tokens are added to the tokenizer. Only their own rows of the embedding and the head
                      are trained.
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
                    description: 'Where downloads are kept: `pvc://CLAIM/PATH` or `file:///PATH`. By default they go to the
                      pod''s own disk.'
                  chatTemplate:
                    maxLength: 32768
                    minLength: 1
                    type: string
                    description: A Jinja chat template, in place of the tokenizer's. It is saved with the adapter.
                  chatTemplateArgs:
                    maxProperties: 32
                    type: object
                    description: 'Variables for the chat template, such as `enable_thinking: false`. Give the same ones when
                      you serve the

                      model.'
                    x-kubernetes-preserve-unknown-fields: true
                  trustRemoteCode:
                    default: false
                    description: Run the Python code in the model's repository. Pin a revision that you have read.
                    type: boolean
                  s3:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Amazon's.
                      region:
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                        description: The bucket's region.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default the
                          pod's identity is used.
                    type: object
                    description: How to reach an `s3://` URI.
                  gcs:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Google's.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON key.
                          By default the pod''s identity

                          is used.'
                    type: object
                    description: How to reach a `gs://` URI.
                  azure:
                    properties:
                      account:
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret or
                          the pod's variables.
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default
                          the pod''s identity is

                          used.'
                    type: object
                    description: How to reach an `az://` URI.
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH, s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH
                    or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(hf|pvc|s3|gs|az|file)://'') || !self.uri.contains(''://'')'
                - fieldPath: .cache
                  message: must be pvc://CLAIM/PATH or file:///PATH
                  rule: '!has(self.cache) || self.cache.matches(''^(pvc|file)://'')'
                - fieldPath: .adapter
                  message: must be hf://ORG/NAME[@REVISION], pvc://CLAIM/PATH, s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH
                    or file:///PATH
                  rule: '!has(self.adapter) || self.adapter.matches(''^(hf|pvc|s3|gs|az|file)://'') || !self.adapter.contains(''://'')'
                description: Names the model to fine-tune.
              dataset:
                properties:
                  uri:
                    description: 'A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,

                      `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  config:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: A configuration that the dataset's README names under `configs`. If it is unset, the default
                      one is read.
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
                      chosen:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the better answer of a pair.
                      rejected:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the worse one.
                      label:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column that says whether a completion is desirable, for KTO.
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
                      images:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The optional column with an image or a list of images, each a path beside the data or
                          a file's bytes.
                    type: object
                    description: Column names, where they differ from the usual ones.
                  ignore:
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                    description: 'These columns, and these keys of messages, are left out without a warning. Name one such
                      as `images` or `label`

                      to train as if it were not there.'
                  allow:
                    items:
                      enum:
                      - controlTokens
                      - droppedText
                      - skippedRows
                      - unfinishedAnswers
                      type: string
                    maxItems: 4
                    type: array
                    description: '`controlTokens` turns the control tokens that the rows'' text quotes into real ones. The
                      others turn a refusal

                      into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where
                      nine rows in ten

                      are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.'
                  files:
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                    description: Selects a folder's files by patterns for their paths, such as `2026/*.jsonl`. It overrules
                      `split`.
                  encoding:
                    maxLength: 64
                    pattern: ^\w[\w -]*$
                    type: string
                    description: The files' text encoding, by its Python name, such as `utf-8` or `cp1251`. By default it
                      is detected.
                  split:
                    maxLength: 64
                    pattern: ^\w+$
                    type: string
                    description: Selects a folder's files by a word in their path. The default is `train`, or all but test
                      and validation.
                  maxImagePixels:
                    maximum: 67108864
                    minimum: 784
                    type: integer
                    description: 'A larger image is scaled down to this many pixels before the model''s processor gets it.
                      With Qwen''s models that

                      bounds an image''s tokens. If it is unset, only the processor''s own limit applies.'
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
                    description: A token for the hub, or a bearer token for HTTPS. For the hub, the default is the model's
                      token.
                  s3:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Amazon's.
                      region:
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                        description: The bucket's region.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default the
                          pod's identity is used.
                    type: object
                    description: How to reach an `s3://` URI.
                  gcs:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Google's.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON key.
                          By default the pod''s identity

                          is used.'
                    type: object
                    description: How to reach a `gs://` URI.
                  azure:
                    properties:
                      account:
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret or
                          the pod's variables.
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default
                          the pod''s identity is

                          used.'
                    type: object
                    description: How to reach an `az://` URI.
                  weight:
                    exclusiveMinimum: true
                    maximum: 1000000000000.0
                    type: number
                    description: 'This source''s share of the examples, beside the other sources'' weights. If it is unset,
                      it is the source''s number

                      of rows.'
                    minimum: 0
                  evalFraction:
                    default: 0.05
                    description: The share of each source's rows that is held out to measure the loss. With 0, nothing is
                      evaluated.
                    maximum: 0.5
                    minimum: 0
                    type: number
                  mix:
                    items:
                      properties:
                        uri:
                          description: 'A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,

                            `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.'
                          maxLength: 1024
                          minLength: 1
                          type: string
                        config:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: A configuration that the dataset's README names under `configs`. If it is unset, the
                            default one is read.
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
                            chosen:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the better answer of a pair.
                            rejected:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the worse one.
                            label:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column that says whether a completion is desirable, for KTO.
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
                            images:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The optional column with an image or a list of images, each a path beside the data
                                or a file's bytes.
                          type: object
                          description: Column names, where they differ from the usual ones.
                        ignore:
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                          description: 'These columns, and these keys of messages, are left out without a warning. Name one
                            such as `images` or `label`

                            to train as if it were not there.'
                        allow:
                          items:
                            enum:
                            - controlTokens
                            - droppedText
                            - skippedRows
                            - unfinishedAnswers
                            type: string
                          maxItems: 4
                          type: array
                          description: '`controlTokens` turns the control tokens that the rows'' text quotes into real ones.
                            The others turn a refusal

                            into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows`
                            where nine rows in ten

                            are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.'
                        files:
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                          description: Selects a folder's files by patterns for their paths, such as `2026/*.jsonl`. It overrules
                            `split`.
                        encoding:
                          maxLength: 64
                          pattern: ^\w[\w -]*$
                          type: string
                          description: The files' text encoding, by its Python name, such as `utf-8` or `cp1251`. By default
                            it is detected.
                        split:
                          maxLength: 64
                          pattern: ^\w+$
                          type: string
                          description: Selects a folder's files by a word in their path. The default is `train`, or all but
                            test and validation.
                        maxImagePixels:
                          maximum: 67108864
                          minimum: 784
                          type: integer
                          description: 'A larger image is scaled down to this many pixels before the model''s processor gets
                            it. With Qwen''s models that

                            bounds an image''s tokens. If it is unset, only the processor''s own limit applies.'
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
                          description: A token for the hub, or a bearer token for HTTPS. For the hub, the default is the model's
                            token.
                        s3:
                          properties:
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The server's URL. By default it is Amazon's.
                            region:
                              maxLength: 64
                              pattern: ^[-a-zA-Z0-9]+$
                              type: string
                              description: The bucket's region.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default
                                the pod's identity is used.
                          type: object
                          description: How to reach an `s3://` URI.
                        gcs:
                          properties:
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The server's URL. By default it is Google's.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON
                                key. By default the pod''s identity

                                is used.'
                          type: object
                          description: How to reach a `gs://` URI.
                        azure:
                          properties:
                            account:
                              maxLength: 24
                              pattern: ^[a-z0-9]{3,24}$
                              type: string
                              description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret
                                or the pod's variables.
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`.
                                By default the pod''s identity is

                                used.'
                          type: object
                          description: How to reach an `az://` URI.
                        weight:
                          exclusiveMinimum: true
                          maximum: 1000000000000.0
                          type: number
                          description: 'This source''s share of the examples, beside the other sources'' weights. If it is
                            unset, it is the source''s number

                            of rows.'
                          minimum: 0
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION], s3://BUCKET/PATH,
                          gs://BUCKET/PATH, az://CONTAINER/PATH, https://HOST/PATH or file:///PATH
                        rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'') || !self.uri.contains(''://'')'
                    maxItems: 16
                    minItems: 1
                    type: array
                    description: Further sources to train on, each with its own place, format and credentials.
                  eval:
                    properties:
                      uri:
                        description: 'A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,

                          `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`.'
                        maxLength: 1024
                        minLength: 1
                        type: string
                      config:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: A configuration that the dataset's README names under `configs`. If it is unset, the
                          default one is read.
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
                          chosen:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the better answer of a pair.
                          rejected:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the worse one.
                          label:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column that says whether a completion is desirable, for KTO.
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
                          images:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The optional column with an image or a list of images, each a path beside the data
                              or a file's bytes.
                        type: object
                        description: Column names, where they differ from the usual ones.
                      ignore:
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                        description: 'These columns, and these keys of messages, are left out without a warning. Name one
                          such as `images` or `label`

                          to train as if it were not there.'
                      allow:
                        items:
                          enum:
                          - controlTokens
                          - droppedText
                          - skippedRows
                          - unfinishedAnswers
                          type: string
                        maxItems: 4
                        type: array
                        description: '`controlTokens` turns the control tokens that the rows'' text quotes into real ones.
                          The others turn a refusal

                          into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where
                          nine rows in ten

                          are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends.'
                      files:
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        description: Selects a folder's files by patterns for their paths, such as `2026/*.jsonl`. It overrules
                          `split`.
                      encoding:
                        maxLength: 64
                        pattern: ^\w[\w -]*$
                        type: string
                        description: The files' text encoding, by its Python name, such as `utf-8` or `cp1251`. By default
                          it is detected.
                      split:
                        maxLength: 64
                        pattern: ^\w+$
                        type: string
                        description: Selects a folder's files by a word in their path. The default is `train`, or all but
                          test and validation.
                      maxImagePixels:
                        maximum: 67108864
                        minimum: 784
                        type: integer
                        description: 'A larger image is scaled down to this many pixels before the model''s processor gets
                          it. With Qwen''s models that

                          bounds an image''s tokens. If it is unset, only the processor''s own limit applies.'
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
                        description: A token for the hub, or a bearer token for HTTPS. For the hub, the default is the model's
                          token.
                      s3:
                        properties:
                          endpoint:
                            maxLength: 256
                            pattern: ^https?://[^\s@]+$
                            type: string
                            description: The server's URL. By default it is Amazon's.
                          region:
                            maxLength: 64
                            pattern: ^[-a-zA-Z0-9]+$
                            type: string
                            description: The bucket's region.
                          credentialsSecret:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                            description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default
                              the pod's identity is used.
                        type: object
                        description: How to reach an `s3://` URI.
                      gcs:
                        properties:
                          endpoint:
                            maxLength: 256
                            pattern: ^https?://[^\s@]+$
                            type: string
                            description: The server's URL. By default it is Google's.
                          credentialsSecret:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                            description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON
                              key. By default the pod''s identity

                              is used.'
                        type: object
                        description: How to reach a `gs://` URI.
                      azure:
                        properties:
                          account:
                            maxLength: 24
                            pattern: ^[a-z0-9]{3,24}$
                            type: string
                            description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret
                              or the pod's variables.
                          endpoint:
                            maxLength: 256
                            pattern: ^https?://[^\s@]+$
                            type: string
                            description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                          credentialsSecret:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                            description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`.
                              By default the pod''s identity is

                              used.'
                        type: object
                        description: How to reach an `az://` URI.
                    required:
                    - uri
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .uri
                      message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION], s3://BUCKET/PATH,
                        gs://BUCKET/PATH, az://CONTAINER/PATH, https://HOST/PATH or file:///PATH
                      rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'') || !self.uri.contains(''://'')'
                    description: 'The held-out rows, in place of `evalFraction`. Unless it sets `format` or `columns`, its
                      rows are read as the

                      dataset''s are. In the same bucket, repository or host, it is reached with the dataset''s credentials.'
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, configmap://NAME/KEY, hf://ORG/NAME[@REVISION], s3://BUCKET/PATH, gs://BUCKET/PATH,
                    az://CONTAINER/PATH, https://HOST/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|configmap|hf|s3|gs|az|https|file)://'') || !self.uri.contains(''://'')'
                description: Names the data to train on.
              output:
                properties:
                  uri:
                    description: 'A folder for `adapter/`, `checkpoints/` and `report.json`: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,

                      `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`.'
                    maxLength: 1024
                    minLength: 1
                    type: string
                  s3:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Amazon's.
                      region:
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9]+$
                        type: string
                        description: The bucket's region.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default the
                          pod's identity is used.
                    type: object
                    description: How to reach an `s3://` URI.
                  gcs:
                    properties:
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The server's URL. By default it is Google's.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON key.
                          By default the pod''s identity

                          is used.'
                    type: object
                    description: How to reach a `gs://` URI.
                  azure:
                    properties:
                      account:
                        maxLength: 24
                        pattern: ^[a-z0-9]{3,24}$
                        type: string
                        description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret or
                          the pod's variables.
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://[^\s@]+$
                        type: string
                        description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                      credentialsSecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default
                          the pod''s identity is

                          used.'
                    type: object
                    description: How to reach an `az://` URI.
                  merge:
                    default: false
                    description: 'Also write `merged/`: the unquantised base model with the adapter added in.'
                    type: boolean
                  mergeInto:
                    enum:
                    - auto
                    - original
                    - dequantized
                    type: string
                    description: 'The weights that the adapter is added to: the base model''s `original` ones, or the `dequantized`
                      ones that it was

                      trained against. `auto`, which is the default, takes those that give the lower loss on held-out rows.'
                  formats:
                    items:
                      type: string
                      enum:
                      - gguf
                    maxItems: 4
                    type: array
                    description: 'The adapter is also written in these formats. `gguf` writes `gguf/adapter.gguf` for llama.cpp,
                      and a Modelfile

                      for Ollama.'
                  publish:
                    description: Copies of the result, made once it is safe in the output.
                    items:
                      properties:
                        uri:
                          description: '`hf://ORG/NAME` and `oci://REGISTRY/NAME:TAG` get the merged model if there is one,
                            else the adapter.

                            `s3://BUCKET/PATH`, `gs://BUCKET/PATH` and `az://CONTAINER/PATH` get both.'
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
                          description: A token that may write to the hub. The default is the model's token.
                        s3:
                          properties:
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The server's URL. By default it is Amazon's.
                            region:
                              maxLength: 64
                              pattern: ^[-a-zA-Z0-9]+$
                              type: string
                              description: The bucket's region.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default
                                the pod's identity is used.
                          type: object
                          description: How to reach an `s3://` URI.
                        gcs:
                          properties:
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The server's URL. By default it is Google's.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account''s JSON
                                key. By default the pod''s identity

                                is used.'
                          type: object
                          description: How to reach a `gs://` URI.
                        azure:
                          properties:
                            account:
                              maxLength: 24
                              pattern: ^[a-z0-9]{3,24}$
                              type: string
                              description: The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret
                                or the pod's variables.
                            endpoint:
                              maxLength: 256
                              pattern: ^https?://[^\s@]+$
                              type: string
                              description: The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`.
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`.
                                By default the pod''s identity is

                                used.'
                          type: object
                          description: How to reach an `az://` URI.
                        oci:
                          properties:
                            credentialsSecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: 'A Secret of the type `kubernetes.io/dockerconfigjson`, with a login that may push.
                                By default the Docker config

                                of the job''s user is read.'
                            ca:
                              maxLength: 1024
                              minLength: 1
                              type: string
                              description: 'A PEM file of certificate authorities to trust beside the system''s: `configmap://NAME/KEY`
                                or `file:///PATH`.'
                            plainHttp:
                              type: boolean
                              description: Reach the registry without TLS, so that the login and the model travel unencrypted.
                            result:
                              enum:
                              - adapter
                              - merged
                              type: string
                              description: What the image has in `/models`. By default it is the merged model if there is
                                one, else the adapter.
                            baseImage:
                              maxLength: 1024
                              minLength: 1
                              type: string
                              description: 'An image to put under the result, as `REGISTRY/NAME:TAG` or `REGISTRY/NAME@sha256:DIGEST`.
                                A KServe modelcar

                                needs one with a shell, such as BusyBox. An image volume needs none.'
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .ca
                            message: must be configmap://NAME/KEY or file:///PATH
                            rule: '!has(self.ca) || self.ca.matches(''^(configmap|file)://'')'
                          description: How to reach an `oci://` URI, and what its image holds.
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .uri
                        message: must be hf://ORG/NAME[@REVISION], s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH
                          or oci://REGISTRY/NAME:TAG
                        rule: '!has(self.uri) || self.uri.matches(''^(hf|s3|gs|az|oci)://'') || !self.uri.contains(''://'')'
                    maxItems: 4
                    type: array
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - fieldPath: .uri
                  message: must be pvc://CLAIM/PATH, s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:///PATH
                  rule: '!has(self.uri) || self.uri.matches(''^(pvc|s3|gs|az|file)://'')'
                description: Says where the result is written. The result outlives the job.
              quantization:
                properties:
                  bits:
                    default: 4
                    description: 'Each weight of the base model is stored in this many bits. With 16 nothing is quantised,
                      which is plain LoRA. A

                      model that bitsandbytes has quantised already keeps its own settings.'
                    enum:
                    - 4
                    - 8
                    - 16
                    type: integer
                  type:
                    default: nf4
                    description: 4-bit weights are stored in this number format.
                    enum:
                    - nf4
                    - fp4
                    type: string
                  doubleQuant:
                    default: true
                    description: If true, the quantisation constants are quantised too, which saves more memory.
                    type: boolean
                type: object
                description: Says how bitsandbytes stores the base model.
                default: {}
              lora:
                properties:
                  rank:
                    default: 16
                    description: This is the rank of each update matrix.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  alpha:
                    default: 32
                    description: The updates are scaled by `alpha` divided by `rank`.
                    maximum: 4096
                    minimum: 1
                    type: integer
                  dropout:
                    default: 0.0
                    description: 'This share of the adapter''s input is dropped out. Above 0, the losses depend on how a step
                      is split into

                      micro-batches.'
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    maximum: 1
                  targetModules:
                    default:
                    - all-linear
                    description: 'The language model''s layers whose names end in one of these are adapted. Llama''s seven
                      names, from `q_proj` to

                      `down_proj`, also select the layers that do their work in other families. `all-linear` selects every
                      linear layer

                      and every expert, but no router, head or vision tower, and must be the only entry.'
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  modulesToSave:
                    description: These layers, such as `lm_head`, are trained in full and saved with the adapter.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  rsLora:
                    default: false
                    description: If true, rank-stabilised LoRA is used, which scales by `alpha` divided by the square root
                      of `rank`.
                    type: boolean
                  dora:
                    default: false
                    description: If true, DoRA is used, which also learns the magnitude of each row. It is slower.
                    type: boolean
                type: object
                description: Configures the LoRA adapter.
                default: {}
              objective:
                properties:
                  type:
                    default: sft
                    description: '`sft` learns the answers. `dpo` and `orpo` learn from pairs of a chosen and a rejected answer,
                      and `kto` from

                      answers that are labelled as desirable or not.'
                    enum:
                    - sft
                    - dpo
                    - kto
                    - orpo
                    type: string
                  beta:
                    exclusiveMinimum: true
                    maximum: 100
                    type: number
                    description: 'Under `dpo` and `kto`, a higher value keeps the model closer to where it started. Under
                      `orpo`, it weighs the

                      preference against the cross-entropy. If it is unset, it is 0.1.'
                    minimum: 0
                  desirableWeight:
                    exclusiveMinimum: true
                    maximum: 1000
                    type: number
                    description: Under `kto`, the loss of a desirable answer is multiplied by this. If it is unset, it is
                      1.
                    minimum: 0
                  undesirableWeight:
                    exclusiveMinimum: true
                    maximum: 1000
                    type: number
                    description: Under `kto`, the loss of an undesirable answer is multiplied by this. If it is unset, it
                      is 1.
                    minimum: 0
                type: object
                description: Says what the training minimises. If it is unset, the job is a supervised fine-tuning.
              evaluation:
                properties:
                  everySteps:
                    maximum: 10000000
                    minimum: 1
                    type: integer
                    description: 'The held-out loss is measured each time this many steps have been made. It always is before
                      the first step and

                      after the last.'
                  patience:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: The training ends once this many evaluations in a row have not lowered the best loss.
                  keepBest:
                    type: boolean
                    description: 'If true, `adapter/` is the adapter with the lowest held-out loss, and not the last one.
                      If it is unset, it is

                      true when `patience` is set.'
                  prompts:
                    items:
                      maxLength: 4096
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                    description: The model answers each of these before and after the training. The answers are in the report.
                type: object
                description: Says how often the held-out loss is measured, and what follows from it.
              training:
                properties:
                  epochs:
                    exclusiveMinimum: true
                    maximum: 10000
                    type: number
                    description: Training goes through the data this many times. If neither this nor `maxSteps` is set, it
                      goes through once.
                    minimum: 0
                  maxSteps:
                    maximum: 10000000
                    minimum: 1
                    type: integer
                    description: Training runs for this many optimizer steps. It cannot be set together with `epochs`.
                  batchSize:
                    default: 16
                    description: Each optimizer step takes this many examples, counted over all ranks.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  microBatchSize:
                    maximum: 65536
                    minimum: 1
                    type: integer
                    description: The most examples in one forward pass on a rank. A pass never gets more tokens than fit in
                      memory.
                  learningRate:
                    default: 0.0002
                    description: This is the peak learning rate.
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    minimum: 0
                  schedule:
                    default: linear
                    description: After the warm-up, `linear` and `cosine` lower the learning rate to 0, and `constant` keeps
                      it.
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                  warmupRatio:
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    description: 'The learning rate rises from 0 over this share of the steps. If neither this nor `warmupSteps`
                      is set, there is

                      no warm-up.'
                    maximum: 1
                  warmupSteps:
                    maximum: 10000000
                    minimum: 0
                    type: integer
                    description: The learning rate rises from 0 over this many steps. It cannot be set together with `warmupRatio`.
                  optimizer:
                    default: adamw
                    description: Chooses the optimizer. All but `adamw` come from bitsandbytes and need the strategy `ddp`.
                    enum:
                    - adamw
                    - adamw8bit
                    - pagedAdamw
                    - pagedAdamw8bit
                    type: string
                  weightDecay:
                    default: 0.0
                    description: Sets AdamW's weight decay.
                    maximum: 1
                    minimum: 0
                    type: number
                  maxGradNorm:
                    default: 1.0
                    description: Gradients are clipped to this norm. 0 turns clipping off.
                    maximum: 1000000.0
                    minimum: 0
                    type: number
                  maxLength:
                    default: 2048
                    description: 'Each example is truncated to this many tokens, or to the model''s own limit if that is lower.
                      The report counts

                      the truncated examples.'
                    maximum: 1048576
                    minimum: 8
                    type: integer
                  precision:
                    default: auto
                    description: 'Sets the compute precision. `auto` chooses bf16 on GPUs that have it, or else fp16 if that
                      is safe for the model,

                      or else fp32. On the CPU it chooses fp32.'
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                  gradientCheckpointing:
                    default: auto
                    description: 'Recomputes activations in the backward pass to save memory, always in the non-reentrant
                      way. `auto` does so for

                      only as many layers as it must.'
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  compile:
                    type: boolean
                    description: 'If true, each layer is compiled with `torch.compile`. That lengthens the start, and its
                      gain has not been

                      measured on a GPU. It is off if unset.'
                  checkpointEverySteps:
                    default: 100
                    description: A checkpoint is saved each time this many steps have been made.
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  checkpointEverySeconds:
                    default: 1800
                    description: A checkpoint is also saved after the first step that ends this many seconds after the last
                      checkpoint.
                    maximum: 604800
                    minimum: 1
                    type: integer
                  keepCheckpoints:
                    default: 2
                    description: This many of the newest checkpoints are kept.
                    maximum: 100
                    minimum: 1
                    type: integer
                  reportTo:
                    description: 'Each step''s loss is also sent to these trackers. MLflow and W&B read their usual environment
                      variables, which you

                      can set in `pod.env`.'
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
                    description: The seed decides which rows are held out, the order of the examples and the adapter's initial
                      weights.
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
                description: 'Sets the length of the run, the batch, the optimizer and the checkpoints. Only `microBatchSize`
                  and

                  `gradientCheckpointing` can be changed later.'
                default: {}
              distributed:
                properties:
                  pods:
                    default: 1
                    description: This many pods train together.
                    maximum: 256
                    minimum: 1
                    type: integer
                  minPods:
                    maximum: 256
                    minimum: 1
                    type: integer
                    description: 'If not all pods can be placed, the job goes on with as few as this, and grows back once
                      there is room. If it is

                      unset, the job needs all its pods.'
                  gpusPerPod:
                    default: 1
                    description: Each pod gets this many GPUs and runs one rank on each. With 0, the job trains on the CPU.
                    maximum: 16
                    minimum: 0
                    type: integer
                  processesPerPod:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: Each pod runs this many ranks when the job trains on the CPU. If it is unset, each runs one.
                  strategy:
                    default: ddp
                    description: '`ddp` keeps a full copy of everything on each rank. `fsdp` shards the model while it loads,
                      within each pod if

                      that fits. `auto` is `ddp` if that fits, and otherwise `fsdp`. DeepSpeed''s `zero1` shards the optimizer''s
                      state,

                      `zero2` also shards the gradients, and `zero3` also shards the weights, once each rank has loaded them
                      all.'
                    enum:
                    - ddp
                    - zero1
                    - zero2
                    - zero3
                    - fsdp
                    - auto
                    type: string
                  offload:
                    default: none
                    description: 'Says what moves to the host''s memory. `optimizer` moves the optimizer''s state, and needs
                      a ZeRO strategy. `all`

                      also moves the weights, and needs `fsdp`, `auto` or `zero3`.'
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                  launcher:
                    default: torchrun
                    description: This program starts the ranks.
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
                        description: Sets NCCL_SOCKET_IFNAME, which chooses the network interfaces that NCCL uses.
                      infiniband:
                        enum:
                        - auto
                        - enabled
                        - disabled
                        type: string
                        description: '`enabled` sets NCCL_NET=IB, so the job fails without InfiniBand. `disabled` sets NCCL_IB_DISABLE,
                          and `auto`

                          leaves the choice to NCCL.'
                      debug:
                        enum:
                        - VERSION
                        - WARN
                        - INFO
                        - TRACE
                        type: string
                        description: Sets NCCL_DEBUG, which is NCCL's log level.
                      efa:
                        maximum: 64
                        minimum: 0
                        type: integer
                        description: 'Each pod with GPUs gets this many of Amazon''s EFA devices, and libfabric is told to
                          use them. The image must have

                          the aws-ofi-nccl plug-in.'
                    type: object
                    description: Configures NCCL. A field that is unset sets no variable.
                type: object
                x-kubernetes-validations:
                - fieldPath: .processesPerPod
                  message: 'needs gpusPerPod: 0, since a pod with GPUs runs one process for each'
                  rule: '!has(self.processesPerPod) || self.gpusPerPod == 0'
                - fieldPath: .minPods
                  message: cannot be above pods
                  rule: '!has(self.minPods) || self.minPods <= self.pods'
                description: 'Sets the number of pods and GPUs, and how they share the work. If it is changed, the job saves
                  a checkpoint and

                  goes on in the new shape.'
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
                description: Runs your own script in place of the built-in trainer.
              pod:
                properties:
                  image:
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
                    description: 'The pods run this image. If it is unset, they run the chart''s trainer image. A script can
                      use any image that has

                      torch and `python3` 3.8 or newer.'
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'Each pod requests this much `cpu`, `memory` and `ephemeral-storage`. If CPU or memory
                          is not given, its request

                          grows with the number of ranks in the pod. If storage is not given, room for the model''s download
                          is requested.'
                        maxProperties: 8
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'Each pod is limited to this much `cpu`, `memory`, `ephemeral-storage`, huge pages, and
                          devices such as `rdma/ib`.

                          The GPU limit comes from `distributed.gpusPerPod`.'
                        maxProperties: 8
                        type: object
                    type: object
                    description: Sets each pod's resource requests and limits.
                  sharedMemory:
                    x-kubernetes-preserve-unknown-fields: true
                    description: Sets the size of `/dev/shm`, whose contents count as the pod's memory. If it is unset, each
                      rank gets 2Gi.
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
                          maxLength: 8192
                          type: string
                          description: This is the variable's value.
                        valueFrom:
                          properties:
                            secretKeyRef:
                              properties:
                                name:
                                  description: This is the object's name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  type: boolean
                                  description: If true, the pods start even if the object is missing.
                                key:
                                  description: This key holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                              required: &id002
                              - name
                              - key
                              type: object
                              description: Takes the value from a key of a Secret.
                            configMapKeyRef:
                              properties:
                                name:
                                  description: This is the object's name, in the job's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                optional:
                                  type: boolean
                                  description: If true, the pods start even if the object is missing.
                                key:
                                  description: This key holds the value.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                              required: *id002
                              type: object
                              description: Takes the value from a key of a ConfigMap.
                          type: object
                          description: Takes the value from a Secret or a ConfigMap, in place of `value`.
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  envFrom:
                    description: Takes environment variables from Secrets and ConfigMaps.
                    items:
                      properties:
                        secretRef:
                          properties:
                            name:
                              description: This is the object's name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: If true, the pods start even if the object is missing.
                          required: &id003
                          - name
                          type: object
                          description: Turns every key of a Secret into a variable.
                        configMapRef:
                          properties:
                            name:
                              description: This is the object's name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: If true, the pods start even if the object is missing.
                          required: *id003
                          type: object
                          description: Turns every key of a ConfigMap into a variable.
                        prefix:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                          description: This text is put before each variable's name.
                      type: object
                    maxItems: 32
                    type: array
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: The pods run only on nodes that have these labels.
                    maxProperties: 32
                    type: object
                  tolerations:
                    description: The pods tolerate these taints.
                    items:
                      properties:
                        key:
                          maxLength: 256
                          type: string
                          description: This is the taint's key. If it is unset, any key matches.
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: '`Equal` compares the taint''s value with `value`, and `Exists` accepts any value.'
                        value:
                          maxLength: 256
                          type: string
                          description: This is the taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: This is the taint's effect. If it is unset, any effect matches.
                        tolerationSeconds:
                          type: integer
                          description: A NoExecute taint is tolerated for this many seconds.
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
                    description: 'Sets the affinity as in a pod, except that terms cannot name namespaces. A job''s own pods
                      have the label

                      `qlorajob.dev/job`.'
                  priorityClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The pods get this priority class. Kubernetes' own `system-` classes are not allowed.
                  schedulerName:
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                    description: This scheduler places the pods. For Volcano and for coscheduling, the operator adds a PodGroup.
                  runtimeClassName:
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                    description: The pods run under this RuntimeClass. If it is unset, pods with GPUs get the chart's.
                  resourceClaims:
                    items:
                      properties:
                        name:
                          description: This name tells the entry from the others.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceClaimTemplateName:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                          description: Each pod gets a claim of its own from this ResourceClaimTemplate.
                        resourceClaimName:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                          description: All pods share this ResourceClaim.
                        gpus:
                          type: boolean
                          description: 'If true, the claim supplies the `distributed.gpusPerPod` GPUs of each pod, and none
                            are requested from a device

                            plugin. If it is unset, that holds for an entry named `gpu` or `gpus`.'
                      required:
                      - name
                      type: object
                    maxItems: 8
                    type: array
                    description: The pods get these devices through dynamic resource allocation.
                  serviceAccountName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The pods run under this service account, for a cloud's workload identity. Its API token is
                      never mounted.
                  imagePullSecrets:
                    description: These Secrets are used to pull images, in addition to the chart's.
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
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: These labels are added to each pod.
                    maxProperties: 32
                    type: object
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: These annotations are added to each pod. Kueue's topology annotations go here.
                    maxProperties: 32
                    type: object
                  volumes:
                    description: Adds volumes to each pod. A volume that one of the job's URIs names needs no entry.
                    items:
                      properties:
                        name:
                          description: '`volumeMounts` refers to the volume by this name.'
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        persistentVolumeClaim:
                          properties:
                            claimName:
                              description: This is the claim's name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            readOnly:
                              type: boolean
                              description: If true, the claim is mounted read-only.
                          required:
                          - claimName
                          type: object
                          description: Makes a volume from a PersistentVolumeClaim.
                        configMap:
                          properties:
                            name:
                              description: This is the object's name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: If true, the pods start even if the object is missing.
                          required: *id003
                          type: object
                          description: Makes a volume from a ConfigMap.
                        secret:
                          properties:
                            secretName:
                              description: This is the Secret's name, in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              type: boolean
                              description: If true, the pods start even if the Secret is missing.
                          required:
                          - secretName
                          type: object
                          description: Makes a volume from a Secret.
                        emptyDir:
                          properties:
                            medium:
                              enum:
                              - ''
                              - Memory
                              type: string
                              description: '`Memory` keeps the files in memory. If it is unset, they are on the node''s disk.'
                            sizeLimit:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The pod is evicted if the volume grows beyond this size.
                          type: object
                          description: Makes an empty volume for scratch files.
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  volumeMounts:
                    description: Says where the entries of `volumes` are mounted.
                    items:
                      properties:
                        name:
                          description: This is the name of an entry in `volumes`.
                          maxLength: 50
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        mountPath:
                          description: The volume appears at this path.
                          maxLength: 1024
                          pattern: ^/[^:]*$
                          type: string
                        subPath:
                          maxLength: 1024
                          type: string
                          description: Only this part of the volume is mounted.
                        readOnly:
                          type: boolean
                          description: If true, the volume is mounted read-only.
                      required:
                      - name
                      - mountPath
                      type: object
                    maxItems: 16
                    type: array
                  ipcLock:
                    type: boolean
                    description: If true, the pods get the capability IPC_LOCK, which RDMA needs. The chart must allow it.
                  securityContext:
                    properties:
                      runAsUser:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: 'The pods run as this user. If it is unset, the chart''s value applies, which is 1000
                          by default. With 0, the pods

                          no longer pass the Pod Security level `restricted`.'
                      runAsGroup:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: The pods run as this group. If it is unset, the chart's value applies, which is 1000
                          by default.
                      fsGroup:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                        description: This group may write to the volumes. If it is unset, the chart's value applies, which
                          is 1000 by default.
                    type: object
                    description: Sets the user and the groups that the pods run as.
                  terminationGracePeriodSeconds:
                    default: 120
                    description: An evicted pod has this many seconds to finish its step and save a checkpoint.
                    maximum: 3600
                    minimum: 0
                    type: integer
                type: object
                description: Configures the pods. A change applies from the next attempt, or at once if the pods have not
                  started.
                default: {}
              failurePolicy:
                properties:
                  maxRetries:
                    default: 3
                    description: 'A failure that may be temporary is retried up to this many times. The count starts again
                      at each new

                      checkpoint.'
                    maximum: 100
                    minimum: 0
                    type: integer
                  remediate:
                    default: true
                    description: 'If true, a failure that a setting can cure is retried with that setting changed. The spec
                      itself stays as it

                      is.'
                    type: boolean
                  stallTimeoutSeconds:
                    default: 600
                    description: The job counts as hung once no rank has shown a sign of work for this many seconds.
                    maximum: 86400
                    minimum: 5
                    type: integer
                  startTimeoutSeconds:
                    default: 1800
                    description: 'An attempt''s containers must start within this many seconds. The model''s download does
                      not count. A job that has

                      run before waits for nodes without a limit, and then has this long to start on them.'
                    maximum: 604800
                    minimum: 5
                    type: integer
                  placementTimeoutSeconds:
                    maximum: 604800
                    minimum: 1
                    type: integer
                    description: 'Pods that have a node wait this many seconds for the next of the others to get one. Then
                      the job goes on with

                      fewer pods if it may, or else frees its GPUs and tries again. If it is unset, it is 300, or 60 with
                      `minPods`.'
                type: object
                description: Says when to retry and when to give up. It can be changed at any time.
                default: {}
              suspend:
                default: false
                description: If true, the job saves a checkpoint and frees its GPUs. Set it back to false to resume.
                type: boolean
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: All attempts together may take this many seconds. At the limit, the job saves a checkpoint and
                  fails.
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: 'A finished job''s pods and their logs are deleted after this many seconds. The QLoraJob and
                  its output are

                  kept.'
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
            - fieldPath: .script
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.script) == has(oldSelf.script) && (!has(self.script) || self.script == oldSelf.script)
            - fieldPath: .objective
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.objective) == has(oldSelf.objective) && (!has(self.objective) || self.objective == oldSelf.objective)
            - fieldPath: .evaluation
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.evaluation) == has(oldSelf.evaluation) && (!has(self.evaluation) || self.evaluation == oldSelf.evaluation)
            - fieldPath: .training
              message: 'defines the training and cannot change: apply the manifest under a new name'
              rule: has(self.training.epochs) == has(oldSelf.training.epochs) && (!has(self.training.epochs) || self.training.epochs
                == oldSelf.training.epochs) && has(self.training.maxSteps) == has(oldSelf.training.maxSteps) && (!has(self.training.maxSteps)
                || self.training.maxSteps == oldSelf.training.maxSteps) && has(self.training.batchSize) == has(oldSelf.training.batchSize)
                && (!has(self.training.batchSize) || self.training.batchSize == oldSelf.training.batchSize) && has(self.training.learningRate)
                == has(oldSelf.training.learningRate) && (!has(self.training.learningRate) || self.training.learningRate ==
                oldSelf.training.learningRate) && has(self.training.schedule) == has(oldSelf.training.schedule) && (!has(self.training.schedule)
                || self.training.schedule == oldSelf.training.schedule) && has(self.training.warmupRatio) == has(oldSelf.training.warmupRatio)
                && (!has(self.training.warmupRatio) || self.training.warmupRatio == oldSelf.training.warmupRatio) && has(self.training.warmupSteps)
                == has(oldSelf.training.warmupSteps) && (!has(self.training.warmupSteps) || self.training.warmupSteps == oldSelf.training.warmupSteps)
                && has(self.training.optimizer) == has(oldSelf.training.optimizer) && (!has(self.training.optimizer) || self.training.optimizer
                == oldSelf.training.optimizer) && has(self.training.weightDecay) == has(oldSelf.training.weightDecay) && (!has(self.training.weightDecay)
                || self.training.weightDecay == oldSelf.training.weightDecay) && has(self.training.maxGradNorm) == has(oldSelf.training.maxGradNorm)
                && (!has(self.training.maxGradNorm) || self.training.maxGradNorm == oldSelf.training.maxGradNorm) && has(self.training.maxLength)
                == has(oldSelf.training.maxLength) && (!has(self.training.maxLength) || self.training.maxLength == oldSelf.training.maxLength)
                && has(self.training.precision) == has(oldSelf.training.precision) && (!has(self.training.precision) || self.training.precision
                == oldSelf.training.precision) && has(self.training.compile) == has(oldSelf.training.compile) && (!has(self.training.compile)
                || self.training.compile == oldSelf.training.compile) && has(self.training.checkpointEverySteps) == has(oldSelf.training.checkpointEverySteps)
                && (!has(self.training.checkpointEverySteps) || self.training.checkpointEverySteps == oldSelf.training.checkpointEverySteps)
                && has(self.training.checkpointEverySeconds) == has(oldSelf.training.checkpointEverySeconds) && (!has(self.training.checkpointEverySeconds)
                || self.training.checkpointEverySeconds == oldSelf.training.checkpointEverySeconds) && has(self.training.keepCheckpoints)
                == has(oldSelf.training.keepCheckpoints) && (!has(self.training.keepCheckpoints) || self.training.keepCheckpoints
                == oldSelf.training.keepCheckpoints) && has(self.training.reportTo) == has(oldSelf.training.reportTo) && (!has(self.training.reportTo)
                || self.training.reportTo == oldSelf.training.reportTo) && has(self.training.seed) == has(oldSelf.training.seed)
                && (!has(self.training.seed) || self.training.seed == oldSelf.training.seed)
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
                description: Where the job is in its life. Succeeded and Failed are final.
              reason:
                type: string
                description: Why the job is waiting, restarting or failed.
              message:
                type: string
                description: The job's state in a sentence.
              conditions:
                description: The standard conditions, for `kubectl wait` and GitOps tools.
                items:
                  properties:
                    type:
                      description: 'The condition: Complete, Failed, Finished, Ready, Reconciling, Stalled, Suspended or Waiting.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The cause, in one CamelCase word.
                      type: string
                    message:
                      description: The cause, in a sentence.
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
              waitingFor:
                items:
                  properties:
                    field:
                      description: The field of this job's spec that names what the other job writes.
                      type: string
                    name:
                      description: The other job's name.
                      type: string
                    uid:
                      description: Its uid.
                      type: string
                    since:
                      description: When the wait began. A job that had finished by then cannot end it.
                      format: date-time
                      type: string
                    deleted:
                      type: boolean
                      description: It is true if the other job was deleted. This one then waits for a successor with the same
                        output.
                  required:
                  - field
                  - name
                  - uid
                  - since
                  type: object
                type: array
                description: The jobs that must succeed before this one starts.
              progress:
                properties:
                  step:
                    description: The number of optimizer steps made so far.
                    type: integer
                  totalSteps:
                    type: integer
                    description: The number of steps in the whole training. It is unknown for a script.
                  loss:
                    type: number
                    description: The last step's loss. Under `sft`, that is the mean over its supervised tokens.
                  rewardAccuracy:
                    type: number
                    description: Under a preference objective, the share of the last step's examples that the model ranks
                      as the data does.
                  rewardMargin:
                    type: number
                    description: By how much the rewards of that step's better answers exceed those of its worse ones, on
                      average.
                  evalLoss:
                    type: number
                    description: The latest loss on the held-out rows.
                  bestEvalLoss:
                    type: number
                    description: The lowest such loss after any step.
                  bestStep:
                    type: integer
                    description: The step after which it was measured.
                  tokensPerSecond:
                    type: integer
                    description: The training's speed over all ranks, without padding.
                  etaSeconds:
                    type: integer
                    description: The time that is left at this speed.
                required:
                - step
                type: object
                description: How far the training is.
              straggler:
                properties:
                  rank:
                    description: The global rank that holds the others back.
                    type: integer
                  slowdown:
                    description: Its compute time for each token, over the median of the other ranks'.
                    type: number
                  pod:
                    type: string
                    description: Its pod.
                  node:
                    type: string
                    description: That pod's node.
                required: &id008
                - rank
                - slowdown
                type: object
                description: The rank that holds the others back now, if one does.
              result:
                properties:
                  evalLossBefore:
                    type: number
                    description: The loss on the held-out rows before the first step.
                  evalLossAfter:
                    type: number
                    description: The saved adapter's loss on the held-out rows.
                  evalRewardAccuracy:
                    type: number
                    description: Under a preference objective, the saved adapter's reward accuracy on the held-out rows.
                  evalRewardMargin:
                    type: number
                    description: Its reward margin on those rows.
                  bestStep:
                    type: integer
                    description: The step with the lowest held-out loss.
                  adapterStep:
                    type: integer
                    description: 'The step whose adapter was saved: the last one, or the best one if that is kept.'
                  stoppedEarly:
                    type: boolean
                    description: It is true if `spec.evaluation.patience` ended the training.
                  rowsRead:
                    type: integer
                    description: The number of rows in the dataset.
                  rowsTruncated:
                    type: integer
                    description: The number of rows that were cut at the maximum length.
                  rowsSkipped:
                    type: integer
                    description: The number of rows that were left out because nothing in them could be learnt.
                  warnings:
                    items:
                      type: string
                    type: array
                    description: 'Sentences about what did not stop the training but deserves a look. Those about the data
                      give a count and a first

                      row, and appear as soon as the data has been read.'
                type: object
                description: The main figures of `report.json`. Until the job has succeeded, it holds only the warnings, if
                  there are any.
              failure:
                properties:
                  reason:
                    description: The root cause, from the list in docs/causes.md.
                    type: string
                  message:
                    description: A description of what happened.
                    type: string
                  fix:
                    description: Advice on what to change.
                    type: string
                  pod:
                    type: string
                    description: The pod where the failure began.
                  node:
                    type: string
                    description: That pod's node.
                  rank:
                    type: integer
                    description: The global rank where the failure began.
                  gpu:
                    type: string
                    description: 'That rank''s GPU: its UUID, or else its index in the pod.'
                  library:
                    type: string
                    description: The package that raised the error. It is absent if the script's own code did.
                  libraryVersion:
                    type: string
                    description: That package's installed version.
                  function:
                    type: string
                    description: The function that raised the error, or that the rank is stuck in.
                  userLine:
                    type: string
                    description: The innermost line of the script's own code on the way there, as file:line.
                  phase:
                    type: string
                    description: What the rank was doing, such as loading, forward, backward, evaluation or saving.
                  step:
                    type: integer
                    description: The step that it was making, or the one after which it was evaluating or saving.
                  rows:
                    items:
                      type: string
                    type: array
                    description: The file and line of the examples that it was working on, up to 32, or of those to blame
                      if that is known.
                  evidence:
                    description: A few log lines, with credentials redacted.
                    items:
                      type: string
                    type: array
                required: &id009
                - reason
                - message
                - fix
                type: object
                description: Why the job failed.
              attempt:
                type: integer
                description: The current attempt's number.
              pods:
                type: integer
                description: How many pods the job trains with.
              podsReason:
                type: string
                description: Why it has that many, in a sentence.
              fewestPods:
                type: integer
                description: The fewest pods whose memory holds the model, once that is known.
              applied:
                properties:
                  pods:
                    description: The number of pods that the spec asked for.
                    type: integer
                  trainingHash:
                    description: A hash of the micro-batch, the checkpointing and the rest of `distributed`.
                    type: string
                  podHash:
                    description: A hash of `pod`.
                    type: string
                required:
                - pods
                - trainingHash
                - podHash
                type: object
                description: The changeable settings that the current attempt began with. The operator tells an edit by them.
              rejectedEdit:
                type: string
                description: What is wrong with the last edit of the spec. The attempt that is under way goes on without it.
              hasRun:
                type: boolean
                description: Whether an earlier attempt has run. Such a job waits for nodes without a time limit.
              downloadBytes:
                type: integer
                description: The size of the model's download, which later attempts request as ephemeral storage.
              attempts:
                description: The last ten attempts.
                items:
                  properties:
                    number:
                      description: The attempt's number, counted from 1.
                      type: integer
                    startTime:
                      description: When its objects were due to be created, or when Kueue admitted it.
                      format: date-time
                      type: string
                    pods:
                      type: integer
                      description: How many pods it has.
                    ranksPerPod:
                      type: integer
                      description: How many ranks each of them runs.
                    gpusPerPod:
                      type: integer
                      description: How many GPUs each of them has.
                    podsPlaced:
                      type: integer
                      description: How many of them have got a node.
                    placedTime:
                      format: date-time
                      type: string
                      description: When the last of those got its node.
                    runningTime:
                      format: date-time
                      type: string
                      description: When all its pods were first seen running.
                    trainingTime:
                      format: date-time
                      type: string
                      description: When it was first seen to have made a step. For a script, this is when its pods ran.
                    queued:
                      type: boolean
                      description: Whether the attempt is waiting for Kueue to admit it.
                    preemptions:
                      type: integer
                      description: How often Kueue has sent it back to the queue. Its steps and times are those since it was
                        last admitted.
                    stoppedFor:
                      enum:
                      - Suspended
                      - DeadlineExceeded
                      - Edited
                      - Shrunk
                      - Grown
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
                      description: The checkpoint that it resumed from, or 0. It is absent for a script, in set-up, and if
                        it only exports.
                    lastStep:
                      type: integer
                      description: The last step that it reported.
                    checkpointStep:
                      type: integer
                      description: The newest checkpoint that it reported.
                    microBatchSize:
                      type: integer
                      description: The most examples that its ranks put in a micro-batch.
                    microBatchTokens:
                      type: integer
                      description: The most tokens that its ranks put in a micro-batch.
                    longestExampleTokens:
                      type: integer
                      description: The length of the longest example, which is the smallest that a micro-batch can be made.
                    uncheckpointedLayers:
                      type: integer
                      description: How many layers kept their activations in the largest micro-batch.
                    straggler:
                      properties:
                        rank:
                          description: The global rank that holds the others back.
                          type: integer
                        slowdown:
                          description: Its compute time for each token, over the median of the other ranks'.
                          type: number
                        pod:
                          type: string
                          description: Its pod.
                        node:
                          type: string
                          description: That pod's node.
                      required: *id008
                      type: object
                      description: The last rank that was found to hold the others back.
                    failure:
                      properties:
                        reason:
                          description: The root cause, from the list in docs/causes.md.
                          type: string
                        message:
                          description: A description of what happened.
                          type: string
                        fix:
                          description: Advice on what to change.
                          type: string
                        pod:
                          type: string
                          description: The pod where the failure began.
                        node:
                          type: string
                          description: That pod's node.
                        rank:
                          type: integer
                          description: The global rank where the failure began.
                        gpu:
                          type: string
                          description: 'That rank''s GPU: its UUID, or else its index in the pod.'
                        library:
                          type: string
                          description: The package that raised the error. It is absent if the script's own code did.
                        libraryVersion:
                          type: string
                          description: That package's installed version.
                        function:
                          type: string
                          description: The function that raised the error, or that the rank is stuck in.
                        userLine:
                          type: string
                          description: The innermost line of the script's own code on the way there, as file:line.
                        phase:
                          type: string
                          description: What the rank was doing, such as loading, forward, backward, evaluation or saving.
                        step:
                          type: integer
                          description: The step that it was making, or the one after which it was evaluating or saving.
                        rows:
                          items:
                            type: string
                          type: array
                          description: The file and line of the examples that it was working on, up to 32, or of those to
                            blame if that is known.
                        evidence:
                          description: A few log lines, with credentials redacted.
                          items:
                            type: string
                          type: array
                      required: *id009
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
                description: The retries that have counted against `maxRetries` since the last checkpoint.
              activeSeconds:
                type: integer
                description: The time of the attempts that have ended, for `activeDeadlineSeconds`.
              remedies:
                properties:
                  microBatchSize:
                    type: integer
                    description: The most examples in a micro-batch, in place of the spec's. The global batch stays the same.
                  microBatchTokens:
                    type: integer
                    description: The most tokens in a micro-batch.
                  uncheckpointedLayers:
                    type: integer
                    description: The most layers that may keep their activations, so that what a smaller micro-batch frees
                      stays free.
                  gradientCheckpointing:
                    type: string
                    description: It is used in place of the spec's setting.
                    enum:
                    - always
                  sharedMemory:
                    type: string
                    description: The size of `/dev/shm`, in place of the spec's unless that is larger.
                  avoidedNodes:
                    description: The nodes that the pods avoid, because they have a bad GPU or keep failing to start them.
                    items:
                      type: string
                    type: array
                  gpuRotation:
                    type: integer
                    description: By how many places the ranks are moved along each pod's GPUs, to see whether a crash follows
                      a GPU.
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
                description: The fast paths that the trainer has tried and left out. The result is the same without them.
              images:
                properties:
                  trainer:
                    description: The trainer's image, which is used unless `spec.pod.image` is set.
                    type: string
                  supervisor:
                    description: The image that the supervisor is copied from.
                    type: string
                required:
                - trainer
                - supervisor
                type: object
                description: The images, which are pinned at the first attempt so that a chart upgrade cannot alter a retry.
            type: object
            default: {}
