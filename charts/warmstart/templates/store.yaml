{{- if not (include "warmstart.bucket" .) }}
{{- $name := printf "%s-store" (include "warmstart.name" .) }}
{{- $store := .Values.store }}
{{- $selector := dict "app.kubernetes.io/name" "warmstart-store" "app.kubernetes.io/instance" .Release.Name }}
{{- if not $store.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "warmstart.metadata" (list . "-store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $store.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $store.size }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" (list . "-store" (dict "app.kubernetes.io/component" "store")) | nindent 2 }}
spec:
  replicas: 1
  minReadySeconds: 3
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- $hardened := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- merge (deepCopy ($store.podSecurityContext | default dict)) $hardened | toYaml | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with include "warmstart.scheduling" $store | trim }}{{ . | nindent 6 }}{{ end }}
      containers:
        - name: seaweedfs
          image: {{ $store.image | quote }}
          workingDir: /data
          command:
            - weed
            - server
            - -dir=.
            # Master, volume and filer have no authentication, so only S3 listens outside the pod.
            - -ip=127.0.0.1
            - -master.peers=none
            - -master.telemetry=false
            - -master.garbageThreshold=0.1
            - -master.volumeSizeLimitMB=64
            - -volume.max={{ add (div (include "warmstart.storeBytes" . | int64) 67108864) 32 }}
            - -volume.preStopSeconds=0
            - -s3
            - -s3.ip.bind=$(POD_IP)
            - -s3.port=8333
            - -s3.port.iceberg=0
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # The gateway makes the Secret. Its keys are named one by one, because without them anyone would be let in.
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: {{ . }}}
            {{- end }}
          ports:
            - {name: s3, containerPort: 8333}
          # Makes the bucket, so that the pod is not Ready without it.
          startupProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  run() { echo "$1" | timeout 10 weed shell -master=127.0.0.1:9333; };
                  run 's3.bucket.create -name warmstart'; run s3.bucket.list | grep -qw warmstart
            periodSeconds: 3
            timeoutSeconds: 25
            failureThreshold: 100
          readinessProbe:
            tcpSocket: {port: s3}
            periodSeconds: 3
          resources:
            {{- toYaml $store.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ $store.existingClaim | default $name | quote }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" (list . "-store" (dict "app.kubernetes.io/component" "store")) | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: s3, port: 8333, targetPort: s3}
---
# Closes the gRPC port that the S3 server also opens. Agents call from every namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmstart.metadata" (list . "-store") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8333}
{{- end }}
