apiVersion: apps/v1
kind: Deployment
metadata:
  name: widerank
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: widerank}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: widerank}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # The Service would otherwise set WIDERANK_PORT to a URL.
      enableServiceLinks: false
      serviceAccountName: widerank
      # The drain, then up to 70 s for requests in flight.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: widerank}
      containers:
        - name: widerank
          image: widerank
          args: [serve, $(MODELS)]
          env:
            # Serve on after SIGTERM, until every proxy has dropped this pod.
            - {name: WIDERANK_DRAIN_S, value: "15"}
            - {name: WIDERANK_ITEM_CACHE_MB, value: "1024"}
            - {name: WIDERANK_GRPC_PORT, value: "8001"}
            - {name: WIDERANK_KEYS_FILE, value: /keys/keys.toml}
            # With the mirror, a container can restart while the bucket is down.
            - {name: WIDERANK_MIRROR_DIR, value: /tmp/mirror}
            # Required, because without Redis each replica would count only its own feedback.
            - name: WIDERANK_REDIS_URL
              valueFrom:
                secretKeyRef: {name: widerank-redis, key: url}
          envFrom:
            - configMapRef: {name: widerank}
            # The bucket's keys, unless the service account has access.
            - secretRef: {name: widerank, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          resources:
            # Threads are sized from the CPU limit. Memory must hold two versions during a swap.
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mounted whole, since a subPath would not follow changes to the secret.
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: widerank-keys}
        - name: scratch
          emptyDir: {}
