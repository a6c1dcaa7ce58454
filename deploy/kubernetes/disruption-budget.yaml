apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: widerank
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: widerank}
