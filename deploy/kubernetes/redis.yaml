# Carries feedback and live features between the replicas. They go on ranking while it restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: widerank-redis
spec:
  serviceName: widerank-redis
  selector:
    matchLabels: {app.kubernetes.io/name: widerank-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: widerank-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4
          command:
            - redis-server
            - --dir
            - /data
            # It holds users' features, and any pod in the cluster can connect to it.
            - --requirepass
            - $(REDISCLI_AUTH)
            # Each write is on disk before it is acknowledged.
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            # When it is full, it refuses writes and loses nothing. Half of the container's memory
            # is left for the process that rewrites the append-only file.
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - noeviction
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: widerank-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            periodSeconds: 3
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: widerank-redis
spec:
  selector: {app.kubernetes.io/name: widerank-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
