image:
  # Required: where you pushed the image built from the Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: the address that clients use, such as https://mcp.example.com.
publicUrl: ""

# Required: the name of a Secret whose keys are settings. It holds at least
# GATEPOST_DATABASE_URL and GATEPOST_SECRET_KEY.
existingSecret: ""

# Settings that are not secret, such as GATEPOST_TRUSTED_PROXIES: 10.42.0.0/16.
settings: {}

# Runs `gatepost apply` after each install and upgrade, if there is a file.
apply:
  # The text of the deployment file: --set-file apply.file=gatepost.yaml
  file: ""
  # The text of each pack that it names, by its path from the file, such as packs/orders.yaml.
  packs: {}
  # The name of a Secret with the variables that the file names. The gateways do not get them.
  existingSecret: ""
  # Also remove what the file does not list.
  prune: false

# Not used while autoscaling is on. Each pod opens up to 20 connections to the control database, and a rollout
# adds a pod. For more than 3, here or in maxReplicas, raise PostgreSQL's max_connections from its default of 100.
replicas: 2

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 3
  targetCPUUtilizationPercentage: 70

disruptionBudget:
  maxUnavailable: 1

ingress:
  enabled: false
  className: ""
  # The name of a TLS Secret. Empty: the controller's own certificate.
  tlsSecret: ""
  # Turn response buffering off here, in your controller's terms.
  annotations: {}

resources:
  requests:
    cpu: 500m
    memory: 256Mi
  limits:
    memory: 1Gi

# For files that connection strings name, such as sslrootcert.
volumes: []
volumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
