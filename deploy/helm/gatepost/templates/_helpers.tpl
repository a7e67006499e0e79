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

{{/* What the gateways and the apply Job share. */}}
{{- define "gatepost.pod" -}}
automountServiceAccountToken: false
# A Service called gatepost would add GATEPOST_* variables of its own.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "gatepost.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
env:
  - name: GATEPOST_PUBLIC_URL
    value: {{ .Values.publicUrl | quote }}
  {{- range $name, $value := .Values.settings }}
  {{- if regexMatch "(?i)(DATABASE_URL|SECRET|SECRET_KEY|TOKEN)$" $name }}
  {{- fail (printf "%s is a secret. Put it in the Secret that existingSecret names." $name) }}
  {{- end }}
  - name: {{ $name | quote }}
    {{- /* Helm reads numbers as floats, and would write a million as 1e+06. */}}
    value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
  {{- end }}
{{- end }}
