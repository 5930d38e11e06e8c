apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {k8s.v1.cni.cncf.io/networks: lab}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: {{ quote .Values.image }}
        command: [sh, -c, 'echo "Hello from $HOSTNAME" >/tmp/index.html && exec httpd -f -p 8080 -h /tmp']
        readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
