# The model repository. Training jobs mount it to write; servers only read it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: widerank-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
