# Adds preflight to a training image that has Python 3.10 or later, and pip 22.3 or later. From the checkout's root:
#   docker build -f examples/Dockerfile --build-arg BASE=YOUR_IMAGE -t registry.example.com/train:1.0 .
# The image of the nightly sweep needs kubectl too:
#   docker build -f examples/Dockerfile --build-arg BASE=YOUR_IMAGE --target sweep -t registry.example.com/sweep:1.0 .
ARG BASE=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
ARG KUBECTL=registry.k8s.io/kubectl:v1.34.1

FROM $BASE AS train
COPY pyproject.toml README.md /opt/preflight/source/
COPY src /opt/preflight/source/src
# In an environment of its own, and last in the PATH, it changes neither the job's packages nor its python.
RUN python3 -m venv --without-pip /opt/preflight \
    && python3 -m pip --python /opt/preflight/bin/python install --no-cache-dir /opt/preflight/source
ENV PATH=$PATH:/opt/preflight/bin

FROM $KUBECTL AS kubectl

FROM train AS sweep
COPY --from=kubectl /bin/kubectl /opt/preflight/bin/

# The last stage is the default.
FROM train
