apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: widerank
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: widerank}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    # Low, because a busy replica keeps its budget by scoring fewer candidates.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
