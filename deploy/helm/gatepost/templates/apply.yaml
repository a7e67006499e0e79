{{- /* `helm upgrade --reuse-values` from an older chart has no such key. */}}
{{- $apply := .Values.apply | default dict }}
{{- if $apply.file }}
{{- $name := printf "%s-apply" (include "gatepost.name" . | trunc 57) }}
{{- $data := dict "gatepost.yaml" $apply.file }}
{{- $items := list (dict "key" "gatepost.yaml" "path" "gatepost.yaml") }}
{{- range $path, $text := $apply.packs }}
{{- if regexMatch "^(/|\\.\\.|gatepost\\.yaml$)" (clean $path) }}
{{- fail (printf "apply.packs has %s. Use a path of its own, beside or below the deployment file." $path) }}
{{- end }}
{{- /* A ConfigMap's key cannot hold a slash. */}}
{{- $key := printf "pack-%d" (len $items) }}
{{- $_ := set $data $key $text }}
{{- $items = append $items (dict "key" $key "path" (clean $path)) }}
{{- end }}
{{- $mounts := list (dict "name" "tmp" "mountPath" "/tmp") (dict "name" "deployment" "mountPath" "/deployment") }}
{{- $files := dict "name" "deployment" "configMap" (dict "name" (include "gatepost.name" .) "items" $items) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
data: {{ toJson $data }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    # The last run stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  template:
    metadata:
      # Not the gateways' labels, or the Service and the disruption budget would count this pod.
      labels:
        app.kubernetes.io/name: gatepost-apply
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      {{- include "gatepost.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: apply
          args: [apply, /deployment/gatepost.yaml, --yes{{ if $apply.prune }}, --prune{{ end }}]
          # The last one wins, so the Job always has the gateways' control database and key.
          envFrom:
            {{- with $apply.existingSecret }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
            - secretRef:
                name: {{ .Values.existingSecret | quote }}
          {{- include "gatepost.container" . | nindent 10 }}
          volumeMounts: {{ concat .Values.volumeMounts $mounts | toJson }}
      volumes: {{ concat .Values.volumes (list (dict "name" "tmp" "emptyDir" dict) $files) | toJson }}
{{- end }}
