# An S3 server for a first try, with the bucket `warmstart`. Its data is lost with its pod.
# It takes its keys from the Secret `seaweedfs`; README.md in this folder has the commands.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: warmstart
  name: seaweedfs
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: seaweedfs
  template:
    metadata:
      labels:
        app.kubernetes.io/name: seaweedfs
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: seaweedfs
          image: chrislusf/seaweedfs:4.18
          workingDir: /data
          command:
            - weed
            - server
            - -dir=.
            # Master, volume and filer have no authentication, so only S3 listens outside the pod.
            - -ip=127.0.0.1
            - -master.peers=none
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=256
            - -volume.max=100
            - -s3
            - -s3.ip.bind=$(POD_IP)
            - -s3.port=8333
            - -s3.port.iceberg=0
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # Named one by one, because without them the server would let anyone in.
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: seaweedfs, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: seaweedfs, key: AWS_SECRET_ACCESS_KEY}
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
            failureThreshold: 40
          readinessProbe:
            tcpSocket: {port: s3}
            periodSeconds: 3
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  namespace: warmstart
  name: seaweedfs
spec:
  selector:
    app.kubernetes.io/name: seaweedfs
  ports:
    - {name: s3, port: 8333, targetPort: s3}
---
# Closes the gRPC port that the S3 server also opens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: warmstart
  name: seaweedfs
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: seaweedfs
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8333}
