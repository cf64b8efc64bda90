# Runs `warmstart prewarm` on the new Deployment. If that fails, so does the upgrade, and the old pods serve on.
# Give `helm upgrade` a --timeout that covers two starts of the engine.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-prewarm
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-weight: "-1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-prewarm
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-weight: "-1"}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-prewarm
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-weight: "-1"}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}-prewarm
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-prewarm
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-prewarm
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-weight: "-1"}
data:
  deployment.yaml: {{ include (print .Template.BasePath "/deployment.yaml") . | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-prewarm
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Release.Name }}-prewarm
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prewarm
          image: {{ .Values.warmstartImage | quote }}
          command: [warmstart, prewarm, -f, /manifests/deployment.yaml]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: manifests, mountPath: /manifests}
      volumes:
        - name: manifests
          configMap:
            name: {{ .Release.Name }}-prewarm
