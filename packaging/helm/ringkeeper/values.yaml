# The number of members, three or more. Before you lower it, remove the highest members: see docs/kubernetes.md.
replicaCount: 3

image:
  # Required. Build the image from packaging/container/Dockerfile, and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Lines of zoo.cfg. The chart itself sets the directories, the ports and the members.
config:
  tickTime: 2000
  initLimit: 10
  syncLimit: 5
  autopurge.purgeInterval: 1
  4lw.commands.whitelist: srvr,ruok,mntr

# The -D flags of the server, such as jute.maxbuffer.
flags: {}

# The server takes its number of threads from the CPU limit, and its budgets from the memory limit.
resources:
  requests: { cpu: 2, memory: 2Gi }
  limits: { cpu: 2, memory: 2Gi }

# Kubernetes does not let these change after the installation.
storage:
  data: { size: 10Gi, storageClass: "" }
  # With a size, the transaction log gets a volume of its own.
  log: { size: "", storageClass: "" }

# Each Secret holds tls.key, tls.crt and ca.crt. A renewed Secret takes effect with no restart.
tls:
  clients:
    # Opens port 2281, and closes port 2181.
    secretName: ""
    # Keeps port 2181 open too.
    allowPlain: false
  members:
    # Every certificate from this Secret's ca.crt may act as a member, so use a CA that signs no client.
    secretName: ""

networkPolicy:
  # Only the members may reach the quorum and election ports.
  enabled: true
  # Who may reach the client ports and the admin port, as the `from` of a NetworkPolicy. Empty is everybody.
  clientsFrom: []
  adminFrom: []

metrics:
  # The prometheus.io annotations on each pod.
  annotations: true
  podMonitor:
    # Needs the Prometheus Operator.
    enabled: false
    labels: {}
    interval: 30s

backup:
  # Turns the continuous backup on: s3://bucket/prefix, or a folder under /backup.
  destination: ""
  # How far back a restore can go.
  keep: 7d
  # A Secret of environment variables, such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL.
  secretName: ""
  # A ReadWriteMany claim to mount at /backup.
  existingClaim: ""
  resources:
    requests: { cpu: 50m, memory: 64Mi }

clusterDomain: cluster.local
# The default puts the members on different nodes where that is possible.
affinity: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
