image:
  # A release's chart names that release's image. In a checkout, set it to where you pushed that of `make image`.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The Kubernetes group whose members may lease sandboxes. Empty: nobody but administrators.
engineersGroup: ""
# A group that may manage pools and everybody's sandboxes, beside cluster-admin.
administratorsGroup: ""

sandboxNamespaces:
  # The default pool serves these. glovebox has rights to Secrets and Roles here and nowhere else.
  names: [sandboxes]
  # They are kept on uninstall.
  create: true

pool:
  create: true
  name: default
  # A SandboxPool's spec; see docs/api.md. Its namespaces, proxy and gate image default to the values of this file.
  spec: {}

policy:
  # Namespaces whose own VMs and pods may take passthrough GPUs even on a pool's nodes.
  exemptNamespaces: []
  # Resource names to guard, beyond those of NVIDIA's plugins and of pool.spec.devices.
  extraResources: []

# For our pods and the default pool. Both the release's namespace and the first sandbox namespace get a copy.
proxy:
  # Such as http://proxy.example.com:3128.
  url: ""
  # Or the name of a Secret with the key `url`, which you have made in both namespaces.
  existingSecret: ""
  noProxy: []
  # PEM certificates to trust beside the public ones.
  caBundle: ""
  # Or, on OpenShift, have the cluster's bundle injected.
  injectCABundle: false

controller:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

reaper:
  schedule: "* * * * *"
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}

# Reports each node's GPUs, so that they are checked between leases.
agent:
  enabled: true
  nodeSelector: {nvidia.com/gpu.present: "true"}
  tolerations: [{operator: Exists, effect: NoSchedule}]
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 128Mi}

# The pool in a browser, behind your login proxy; see docs/web.md.
web:
  enabled: false
  # As browsers reach the proxy, such as https://glovebox.example.com.
  url: ""
  # Of the tokens that the proxy passes on. The API server must trust it, which `glovebox doctor` checks.
  issuer: ""
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}

nodes:
  # Lets the controller label and taint nodes and evict any pod, which `glovebox node add` and `remove` take.
  conversion: false

kata:
  # Lets the controller run pods in the sandbox namespaces, which become `privileged` and admit no other pod.
  # A default pool with `runtime: Kata` implies it.
  enabled: false

# For the controller, the reaper and the web page. Guests have the pool's.
nodeSelector: {}
tolerations: []
priorityClassName: ""

monitoring:
  # A PodMonitor and a PrometheusRule, which need the Prometheus Operator's CRDs.
  prometheusOperator: false
  # For those two, so that your Prometheus selects them.
  labels: {}
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: true
