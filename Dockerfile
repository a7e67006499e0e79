FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY migrations migrations
COPY app app
RUN python -m venv --without-pip /venv \
    && python -m pip --python /venv/bin/python install --no-cache-dir '.[otel]'

FROM python:3.11-slim
COPY --from=build /venv /venv
# The user below has no home folder for the default to be in.
ENV PATH=/venv/bin:$PATH GATEPOST_DATA_DIR=/tmp/gatepost
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
# The image has no PostgreSQL of its own: set GATEPOST_DATABASE_URL and GATEPOST_SECRET_KEY.
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["gatepost"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
