# For workload identity: let the first read the repository, and the second read the logs and write
# the repository. Neither needs the Kubernetes API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: widerank
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: widerank-retrain
automountServiceAccountToken: false
