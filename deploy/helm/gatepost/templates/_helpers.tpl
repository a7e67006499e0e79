{{- define "gatepost.name" -}}
{{- ternary .Release.Name (printf "%s-gatepost" .Release.Name) (contains "gatepost" .Release.Name) -}}
{{- end }}

{{- define "gatepost.selector" -}}
app.kubernetes.io/name: gatepost
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gatepost.metadata" -}}
name: {{ include "gatepost.name" . }}
labels:
  {{- include "gatepost.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
