apiVersion: v1
kind: Service
metadata:
  name: widerank
spec:
  selector: {app.kubernetes.io/name: widerank}
  ports:
    - {name: http, port: 8000, targetPort: http}
