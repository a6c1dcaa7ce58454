apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - accounts.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - redis.yaml
  - retrain.yaml
  - prune.yaml
images:
  # Build the Dockerfile's targets serve and train, push them, and name them here.
  - {name: widerank, newName: registry.example.com/widerank, newTag: 0.1.0}
  - {name: widerank-train, newName: registry.example.com/widerank-train, newTag: 0.1.0}
configMapGenerator:
  # Add AWS_REGION or AWS_ENDPOINT_URL here if the bucket needs them.
  - name: widerank
    literals:
      - MODELS=s3://example-bucket/models
      - LOGS=s3://example-bucket/clicks
