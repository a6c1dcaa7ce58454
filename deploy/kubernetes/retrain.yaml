# Trains each night on the last 30 days, and succeeds once every replica serves the new version.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: widerank-retrain
spec:
  schedule: "17 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A run that hangs must not block the next night's.
      activeDeadlineSeconds: 43200
      podFailurePolicy:
        rules:
          # 3: the gate held the version back. 4: the servers did not take it. Training again would
          # only add another such version.
          - action: FailJob
            onExitCodes: {operator: In, values: [3, 4]}
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        metadata:
          labels: {app.kubernetes.io/name: widerank-retrain}
        spec:
          restartPolicy: Never
          serviceAccountName: widerank-retrain
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: train
              image: widerank-train
              args:
                - train
                - $(LOGS)
                - --since=30d
                - --label=click
                - --out=$(MODELS)
                - --wait=http://widerank-replicas:8000
                - --wait-s=900
              envFrom:
                - configMapRef: {name: widerank}
                # The bucket's keys, unless the service account has access.
                - secretRef: {name: widerank-retrain, optional: true}
              resources:
                # The scratch volume holds the downloaded logs and their encoded rows.
                requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: scratch
              emptyDir: {}
