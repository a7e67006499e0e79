apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "gatepost.selector" . | nindent 6 }}
