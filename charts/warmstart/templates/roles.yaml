{{- $name := include "warmstart.name" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warmstart.clusterMetadata" (list . "-gateway") | nindent 2 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [warmstart.dev], resources: [compilecaches], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmstart.metadata" (list . "-gateway") | nindent 2 }}
rules:
  # A CompileCache may name any Secret of this namespace, and RBAC cannot limit `create` by name.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-tls, {{ $name }}-signing], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-state], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-failures], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warmstart.clusterMetadata" (list . "-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments/status, statefulsets/status], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  # The headless Service of a Job's pods, which goes with that Job.
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [warmstart.dev], resources: [compilecaches], verbs: [list, watch]}
  - {apiGroups: [warmstart.dev], resources: [compilecaches/status], verbs: [patch]}
  - {apiGroups: [warmstart.dev], resources: [compilecacheentries], verbs: [get, list, create, update, patch, delete]}
  - {apiGroups: [warmstart.dev], resources: [compilecacherequests], verbs: [get, list, watch, delete]}
  - {apiGroups: [warmstart.dev], resources: [compilecacherequests/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmstart.metadata" (list . "-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-signing], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-state], verbs: [get, update, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warmstart.clusterMetadata" (list . "-view" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 2 }}
rules:
  - {apiGroups: [warmstart.dev], resources: [compilecacheentries], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warmstart.clusterMetadata" (list . "-edit" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | nindent 2 }}
rules:
  - {apiGroups: [warmstart.dev], resources: [compilecacherequests], verbs: [get, list, watch, create, delete]}
