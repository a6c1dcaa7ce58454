# Each night's training adds a version, which holds users' data. This removes all but the newest
# seven, those that take traffic, and the one that a rollback would return to.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: widerank-prune
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels: {app.kubernetes.io/name: widerank-prune}
        spec:
          restartPolicy: Never
          serviceAccountName: widerank-retrain
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: prune
              image: widerank
              args: [models, prune, $(MODELS), --keep=7]
              envFrom:
                - configMapRef: {name: widerank}
                # The bucket's keys, unless the service account has access.
                - secretRef: {name: widerank-retrain, optional: true}
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: scratch
              emptyDir: {}
