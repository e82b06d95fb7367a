# No images are published. Build both, push them to your registry and name them here. See docs/getting-started.md.
image:
  # The operator's image. The pods of each job also copy their supervisor from it.
  repository: qlorajob-operator
  # If a tag is empty, the chart's appVersion is used.
  tag: ""
  pullPolicy: IfNotPresent

trainerImage:
  # The image for every job that does not set spec.pod.image.
  repository: qlorajob-trainer-cuda
  tag: ""

# The names of image pull Secrets, for the operator and for jobs. They must exist in each namespace that uses them.
imagePullSecrets: []

jobDefaults:
  # The Kubernetes resource that spec.distributed.gpusPerPod requests.
  gpuResourceName: nvidia.com/gpu
  # The user and groups that jobs run as. OpenShift assigns these itself, so set this and podSecurityContext to null there.
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 1000
  # These tolerations are added to each job's own.
  tolerations: []
  # The RuntimeClass of pods with GPUs. Set it if NVIDIA's runtime is not the cluster's default.
  runtimeClassName: ""
  # The scheduler of jobs that do not set spec.pod.schedulerName. If it is empty, Kubernetes' own places them.
  schedulerName: ""
  # The schedulers that place a job's pods all or none, and the kind of PodGroup that each reads. See docs/queues.md.
  podGroups:
    volcano: volcano
    scheduler-plugins-scheduler: coscheduling
  # Keep a job off a faulty node by labelling the node, and not by naming it. Karpenter needs this, as it provisions
  # nothing for a pod that names nodes. It gives the operator the right to patch nodes.
  labelAvoidedNodes: false
  # Defaults for the fields of spec.distributed.nccl that a job leaves unset, such as {socketInterface: eth0}.
  nccl: {}
  # The URL of a mirror of the Hugging Face Hub. Jobs get it as HF_ENDPOINT.
  hubEndpoint: ""

# Limits on what jobs may ask for. See docs/security.md.
# The lists hold patterns, which can use * and ?. An empty list allows nothing.
policy:
  allowedImages: ["*"]
  allowedServiceAccounts: ["*"]
  allowedRuntimeClasses: ["*"]
  # Allow spec.pod.ipcLock, which adds the capability that RDMA needs. Such pods do not pass Pod Security "baseline".
  allowIpcLock: false

# The namespaces that the operator serves and has permissions in. If the list is empty, it serves all of them.
watchNamespaces: []

rbac:
  # Let the built-in role view read QLoraJobs, and let the roles edit and admin manage them.
  aggregate: true

metrics:
  # Create a ServiceMonitor and alert rules. Both need the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  # Create a ConfigMap with a dashboard, for Grafana's sidecar to load.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

networkPolicy:
  # Block all traffic to the operator's pods, except to the metrics port.
  enabled: true
  # The peers that may reach that port, written as in a NetworkPolicy. If the list is empty, any peer may.
  from: []

crd:
  # Install and upgrade the CRD with the chart. It is kept on uninstall. Set this to false to apply crds/ yourself.
  install: true

# The remaining values configure the operator's own pods.

# One replica is the leader, and the others stand by. With more than one, the chart adds a PodDisruptionBudget.
replicas: 1
# The format of the operator's log: text or json.
logFormat: text
priorityClassName: ""
podAnnotations: {}
podSecurityContext:
  runAsUser: 1000
  runAsGroup: 1000
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
nodeSelector: {}
tolerations: []
