# Required: an image built from deploy/Containerfile.
image: ""
imagePullPolicy: IfNotPresent

coordinator:
  # Where members reach it, as HOST:PORT. By default, its Service. The first start fixes it for good.
  address: ""
  # Further options of `cluster coordinator`.
  args: []
  # For standbys: postgres://HOST/DATABASE, s3://BUCKET/PREFIX, and how many pods, the leader among
  # them. A release that is installed already needs one upgrade for these two, then one for replicas.
  store: ""
  blobs: ""
  replicas: 1
  # Further variables and mounts of its containers, such as PGPASSWORD, PGSSLROOTCERT and AWS_*.
  env: []
  envFrom: []
  volumeMounts: []
  volumes: []
  # The store, and up to twice --spool-limit of files in transit. No class means the default one.
  storage:
    size: 50Gi
    className: null
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  # LoadBalancer or NodePort lets members join from outside. Metrics are never on this Service.
  service:
    type: ClusterIP
    annotations: {}
  # Further fields of its pod's spec, such as nodeSelector, tolerations or imagePullSecrets.
  pod: {}

agents:
  replicas: 2
  # Each pod asks for these, and offers them to tasks.
  cpus: 2
  memory: 4Gi
  gpus: 0
  # Further options of `cluster agent`, such as --label.
  args: []
  # Further variables and mounts of its container, and fields of its pod's spec.
  env: []
  volumeMounts: []
  volumes: []
  pod: {}
