# Every field.
policies:
  - name: api
    key: user
    except: GET /healthz
    skip: internal
    limits:
      - 10/s token-bucket burst 20
      - 1000/h
    plan: billing
    plans:
      pro: [100/s token-bucket, 50000/h]
    overrides:
      user:42: 5000/min
    cost: pages
    unit: pages
    lease: 100ms
    on_outage: allow_all

  - name: login
    key: [ip, "header:X-Account"]
    routes: [POST /login, "POST /u/{id}/unlock"]
    limits: 5/15m sliding-log
    count_if: [401, 403]
    reset_if: 2xx
    lockout: 1h
    on_outage: refuse_all

  - name: export
    key: func:tenant
    manual: true
    limits: 100/day fixed-window
    cost: 10
    max_wait: 2s
    max_in_flight: 3
    overrides:
      user:1: {max_in_flight: 8}

  - name: café
    key: global
    limits: 20000/s
    dry_run: true
    max_overshoot: 5%
