FROM debian:bookworm-slim
WORKDIR /app
COPY calc.sh .
RUN chmod 600 calc.sh
