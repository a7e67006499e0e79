apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "gatepost.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gatepost.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A Service called gatepost would add GATEPOST_* variables of its own.
      enableServiceLinks: false
      # The pause before stopping, then 40 s for calls to finish.
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gatepost.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gatepost
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - secretRef:
                name: {{ .Values.existingSecret | quote }}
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
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets the ingress drop this pod before it stops listening.
            preStop:
              exec:
                command: [sleep, "5"]
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: {{ append .Values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
      volumes: {{ append .Values.volumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
