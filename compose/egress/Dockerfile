FROM docker.io/library/alpine:3.22
RUN apk add --no-cache tinyproxy
USER 65534:65534
ENTRYPOINT ["tinyproxy", "-d", "-c", "/etc/tinyproxy/tinyproxy.conf"]
