# Runs `warmstart prewarm` on the new Deployment. If that fails, so does the sync, and the old pods serve on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prewarm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: prewarm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: prewarm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: prewarm
subjects:
  - kind: ServiceAccount
    name: prewarm
---
apiVersion: batch/v1
kind: Job
metadata:
  name: prewarm
  annotations: {argocd.argoproj.io/hook: PreSync}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: prewarm
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prewarm
          image: warmstart:0.2.0 # The image that the operator runs.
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
            name: prewarm
