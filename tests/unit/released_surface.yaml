# What version 0.1.0 offered its users. Each release must keep all of it, so never remove an entry.

# Each command's arguments and flags, with their defaults.
commands:
  init: {NAME: my-adapter, --model: 'hf://HuggingFaceTB/SmolLM2-135M-Instruct', --dataset: 'pvc://training/data.jsonl',
    --output: null, --pods: 1, --gpus: 1}
  import: {CONFIG: null, NAME: my-adapter, --model: 'hf://HuggingFaceTB/SmolLM2-135M-Instruct', --dataset: 'pvc://training/data.jsonl',
    --output: null}
  validate: {MANIFEST: null}
  data: {MANIFEST: null, --volume: null, --examples: 3}
  plan: {MANIFEST: null, --volume: null, --gpu-memory: null}
  render: {MANIFEST: null, --defaults: null}
  run: {MANIFEST: null, --volume: null, -o --output: text}
  submit: {MANIFEST: null, -n --namespace: null, --context: null, --kubeconfig: null, -w --watch: null}
  watch: {NAME: null, -n --namespace: null, --context: null, --kubeconfig: null}
  explain: {NAME: null, -n --namespace: null, --context: null, --kubeconfig: null}
  logs: {NAME: null, -n --namespace: null, --context: null, --kubeconfig: null, --attempt: null, --rank: null, --tail: null}
  suspend: {NAME: null, -n --namespace: null, --context: null, --kubeconfig: null}
  resume: {NAME: null, -n --namespace: null, --context: null, --kubeconfig: null}
  diagnose: {-o --output: text, LOGS: null}
  operator: {--defaults: null, --health-port: null, --health-host: null, -n --namespace: null, --lease: null, --log-format: text}

# The names in each module of qlorajob.api. `?` marks an optional parameter, and `*` a keyword-only one.
# The fields of the spec's and the status's models are under `fields`.
api:
  affinity:
    Labels Weight Requirement NodeTerm NodeTerms PreferredNodes NodeAffinity LabelSelector PodTerm PreferredPods
    PodAffinity Affinity
  base:
    DNS_NAME ObjectName Name ShortText Rule Rule.expression Rule.field Rule.message Model Model.to_wire(self)
    Model.to_short_wire(self) Input
  crd: Schema schema_of(model) definition()
  defaults:
    ClusterDefaults ClusterDefaults.trainer_image ClusterDefaults.supervisor_image ClusterDefaults.image_pull_secrets
    ClusterDefaults.gpu_resource_name ClusterDefaults.runtime_class_name ClusterDefaults.security_context
    ClusterDefaults.tolerations ClusterDefaults.nccl ClusterDefaults.hub_endpoint ClusterDefaults.allowed_images
    ClusterDefaults.allowed_service_accounts ClusterDefaults.allow_ipc_lock
  job:
    QLoraJob QLoraJob.name QLoraJob.spec QLoraJob.namespace QLoraJob.uid QLoraJob.generation QLoraJob.labels
    QLoraJob.status
  locations: UriText DataFormat URI_SCHEMES SecretKey S3 BaseModelSource Columns Dataset Copy Output Script
  manifest: MAX_MANIFEST_BYTES ManifestError documents(content) jobs_among(objects)
  names:
    GROUP VERSION API_VERSION KIND PLURAL JOB_LABEL UID_LABEL ATTEMPT_LABEL ABORT_ANNOTATION KUEUE_PREFIX QUEUE_LABEL
    CONTAINER MAX_NAME_LENGTH label_safe(name,limit) attempt_name(job_name,attempt)
  plan:
    Place Place.scheme Place.name Place.path Place.revision Place.field Place.s3 Place.private Owner Owner.name
    Owner.uid Owner.attempt Plan Plan.version Plan.owner Plan.model Plan.model_is_folder Plan.model_revision
    Plan.chat_template Plan.trust_remote_code Plan.source Plan.dataset Plan.output Plan.merge Plan.copies
    Plan.quantization Plan.lora Plan.training Plan.device Plan.strategy Plan.world_size Plan.deepspeed
    Plan.shards_weights
  pod:
    DataKey VariableName VolumeName UnixId Reference KeyReference VariableSource Variable VariablesSource Resources
    Toleration SecurityContext Named ClaimVolume SecretVolume EmptyVolume Volume VolumeMount PodOptions
  quantity: amount(quantity) Quantity
  reasons:
    Reason Reason.INVALID_SPEC Reason.OUTPUT_CONFLICT Reason.DEVICE_MAP_MISMATCH Reason.NO_GRADIENT
    Reason.PRECISION_UNSUPPORTED Reason.LOSS_DIVERGED Reason.LORA_TARGET_NOT_FOUND Reason.TOKENIZER_MISCONFIGURED
    Reason.DATASET_INVALID Reason.CHECKPOINT_CORRUPT Reason.MODEL_NOT_FOUND Reason.DEPENDENCY_MISMATCH
    Reason.PERMISSION_DENIED Reason.SHARDED_DTYPE_MISMATCH Reason.UNSUPPORTED_COLLECTIVE Reason.INDEX_OUT_OF_RANGE
    Reason.STORAGE_UNREACHABLE Reason.DISK_FULL Reason.USER_CODE_ERROR Reason.HOST_OUT_OF_MEMORY
    Reason.SHARED_MEMORY_EXHAUSTED Reason.GPU_UNAVAILABLE Reason.NATIVE_CRASH Reason.RENDEZVOUS_FAILED
    Reason.RANK_STALLED Reason.TERMINATED Reason.EVICTED Reason.PREEMPTED Reason.NODE_LOST Reason.IMAGE_PULL_FAILED
    Reason.UNSCHEDULABLE Reason.VOLUME_UNAVAILABLE Reason.CONFIG_MISSING Reason.POD_REJECTED Reason.DEADLINE_EXCEEDED
    Reason.GPU_OUT_OF_MEMORY Reason.GPU_HARDWARE_FAULT Reason.COLLECTIVE_TIMEOUT Reason.UNKNOWN
  spec:
    Precision Strategy Quantization Lora Training Training.ONE_LENGTH Training.ONE_WARM_UP Nccl Distributed
    Distributed.CPU_ONLY Distributed.ranks_per_pod Distributed.world_size FailurePolicy TRAINER_NEEDS Spec
    Spec.remotes(self) Spec.uri_texts(self) Spec.uris(self) parse_uri(path,text) credentials_prefix(path)
  status:
    Correction Phase Phase.PENDING Phase.RUNNING Phase.RESTARTING Phase.SUSPENDED Phase.SUCCEEDED Phase.FAILED Condition
    Progress Result Failure Attempt Remedies Images Status Status.changed(self,changes)
    Status.with_last_attempt(self,changes) Status.finished
  uri: Uri Uri.scheme Uri.name Uri.path Uri.revision Uri.is_volume parse(text,schemes?,*is_dataset?) describe(schemes)

# The chart's values, by the path of their parent.
values:
  "":
    image trainerImage imagePullSecrets jobDefaults policy watchNamespaces rbac metrics networkPolicy crd replicas
    logFormat priorityClassName podAnnotations podSecurityContext resources nodeSelector tolerations global enabled
  image: repository tag pullPolicy
  trainerImage: repository tag
  jobDefaults: gpuResourceName securityContext tolerations runtimeClassName nccl hubEndpoint
  jobDefaults.securityContext: runAsUser runAsGroup fsGroup
  jobDefaults.tolerations: key operator value effect tolerationSeconds
  jobDefaults.nccl: socketInterface infiniband debug
  policy: allowedImages allowedServiceAccounts allowIpcLock
  metrics: serviceMonitor prometheusRule dashboard
  metrics.serviceMonitor: enabled labels
  metrics.prometheusRule: enabled labels
  metrics.dashboard: enabled labels
  networkPolicy: enabled from
  tolerations: key operator value effect tolerationSeconds

# The fields of a QLoraJob, by the path of their parent.
fields:
  spec:
    model dataset output quantization lora training distributed script pod failurePolicy suspend activeDeadlineSeconds
    ttlSecondsAfterFinished
  spec.model: uri tokenSecret cache chatTemplate trustRemoteCode
  spec.model.tokenSecret: name key
  spec.dataset: uri format columns split evalFraction tokenSecret s3
  spec.dataset.columns: messages conversations instruction input output prompt completion text system tools
  spec.dataset.tokenSecret: name key
  spec.dataset.s3: endpoint region credentialsSecret
  spec.output: uri s3 merge publish
  spec.output.s3: endpoint region credentialsSecret
  spec.output.publish: uri private tokenSecret s3
  spec.output.publish.tokenSecret: name key
  spec.output.publish.s3: endpoint region credentialsSecret
  spec.quantization: bits type doubleQuant
  spec.lora: rank alpha dropout targetModules modulesToSave rsLora dora
  spec.training:
    epochs maxSteps batchSize microBatchSize learningRate schedule warmupRatio warmupSteps optimizer weightDecay
    maxGradNorm maxLength precision gradientCheckpointing checkpointEverySteps checkpointEverySeconds keepCheckpoints
    reportTo seed
  spec.distributed: pods gpusPerPod processesPerPod strategy offload launcher nccl
  spec.distributed.nccl: socketInterface infiniband debug
  spec.script: uri args guard
  spec.pod:
    image resources sharedMemory env envFrom nodeSelector tolerations affinity priorityClassName serviceAccountName
    imagePullSecrets labels annotations volumes volumeMounts ipcLock securityContext terminationGracePeriodSeconds
  spec.pod.resources: requests limits
  spec.pod.env: name value valueFrom
  spec.pod.env.valueFrom: secretKeyRef configMapKeyRef
  spec.pod.env.valueFrom.secretKeyRef: name optional key
  spec.pod.env.valueFrom.configMapKeyRef: name optional key
  spec.pod.envFrom: secretRef configMapRef prefix
  spec.pod.envFrom.secretRef: name optional
  spec.pod.envFrom.configMapRef: name optional
  spec.pod.tolerations: key operator value effect tolerationSeconds
  spec.pod.affinity: nodeAffinity podAffinity podAntiAffinity
  spec.pod.affinity.nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution
  spec.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution: nodeSelectorTerms
  spec.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms:
    matchExpressions matchFields
  spec.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.matchExpressions:
    key operator values
  spec.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.matchFields:
    key operator values
  spec.pod.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution: weight preference
  spec.pod.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.preference:
    matchExpressions matchFields
  spec.pod.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.preference.matchExpressions:
    key operator values
  spec.pod.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.preference.matchFields:
    key operator values
  spec.pod.affinity.podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution
  spec.pod.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution: labelSelector topologyKey
  spec.pod.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution.labelSelector:
    matchLabels matchExpressions
  spec.pod.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution.labelSelector.matchExpressions:
    key operator values
  spec.pod.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution: weight podAffinityTerm
  spec.pod.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm:
    labelSelector topologyKey
  spec.pod.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm.labelSelector:
    matchLabels matchExpressions
  spec.pod.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm.labelSelector.matchExpressions:
    key operator values
  spec.pod.affinity.podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution
  spec.pod.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution: labelSelector topologyKey
  spec.pod.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.labelSelector:
    matchLabels matchExpressions
  spec.pod.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.labelSelector.matchExpressions:
    key operator values
  spec.pod.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution: weight podAffinityTerm
  spec.pod.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm:
    labelSelector topologyKey
  spec.pod.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm.labelSelector:
    matchLabels matchExpressions
  spec.pod.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm.labelSelector.matchExpressions:
    key operator values
  spec.pod.imagePullSecrets: name
  spec.pod.volumes: name persistentVolumeClaim configMap secret emptyDir
  spec.pod.volumes.persistentVolumeClaim: claimName readOnly
  spec.pod.volumes.configMap: name optional
  spec.pod.volumes.secret: secretName optional
  spec.pod.volumes.emptyDir: medium sizeLimit
  spec.pod.volumeMounts: name mountPath subPath readOnly
  spec.pod.securityContext: runAsUser runAsGroup fsGroup
  spec.failurePolicy: maxRetries remediate stallTimeoutSeconds startTimeoutSeconds
  status:
    observedGeneration phase reason message conditions progress result failure attempt attempts retries activeSeconds
    remedies corrections images
  status.conditions: type status reason message lastTransitionTime
  status.progress: step totalSteps loss tokensPerSecond etaSeconds
  status.result: evalLossBefore evalLossAfter rowsRead rowsTruncated rowsSkipped
  status.failure: reason message fix pod node rank evidence
  status.attempts:
    number startTime runningTime queued stoppedFor endTime podsSeen fromStep lastStep checkpointStep microBatchSize
    failure remedy
  status.attempts.failure: reason message fix pod node rank evidence
  status.remedies: microBatchSize gradientCheckpointing sharedMemory avoidedNodes
  status.images: trainer supervisor

# The values of status.failure.reason.
reasons:
  CheckpointCorrupt CheckpointRecomputeMismatch CollectiveTimeout ConfigMissing CudaKernelError DatasetInvalid
  DeadlineExceeded DeepSpeedConfigMismatch DependencyMismatch DeviceMapMismatch DiskFull DtypeMismatch Evicted
  GpuHardwareFault GpuOutOfMemory GpuUnavailable HostOutOfMemory HubAccessDenied HubUnreachable ImagePullFailed
  IndexOutOfRange InvalidSpec LoraTargetNotFound LossDiverged ModelNotFound NativeCrash NetworkFailure NoGradient
  NodeLost OutputConflict PeerLost PermissionDenied PodRejected PrecisionUnsupported Preempted RankStalled
  ReentrantCheckpointing RendezvousFailed ShardedDtypeMismatch ShardingIncompatible SharedMemoryExhausted
  StorageUnreachable Terminated TokenizerMisconfigured Unknown Unschedulable UnsupportedCollective UnusedParameters
  UserCodeError VolumeUnavailable
