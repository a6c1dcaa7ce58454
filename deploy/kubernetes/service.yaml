apiVersion: v1
kind: Service
metadata:
  name: widerank
spec:
  selector: {app.kubernetes.io/name: widerank}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: grpc}
---
# This name has an address for each ready pod. With it, --wait asks them all, and a gRPC client can
# spread its calls.
apiVersion: v1
kind: Service
metadata:
  name: widerank-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: widerank}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: grpc}
