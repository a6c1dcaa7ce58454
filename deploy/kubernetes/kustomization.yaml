apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml, models.yaml]
images:
  # Build the Dockerfile, push it, and name it here.
  - {name: widerank, newName: registry.example.com/widerank, newTag: 0.1.0}
