# docker build -t wick . && docker run --rm -v "$PWD:/work" wick train small-cnn
# For a GPU, add --build-arg BASE=nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04, and run with --gpus all.
ARG BASE=debian:12
FROM ${BASE}
COPY . /wick
RUN /wick/scripts/install && rm -rf /wick /var/lib/apt/lists/*
WORKDIR /work
ENTRYPOINT ["wick"]
CMD ["--help"]
