# Run with: go run ./_example -policies _example/policies.yaml
# The running example reloads this file within a second of a change.
policies:
  - name: hello
    routes: GET /hello
    limits: 5/min

  - name: api
    key: user # anonymous callers count by IP
    except: GET /healthz
    limits:
      - 10/s token-bucket burst 20
      - 1000/h

  # Five failed logins start a lockout of the client IP.
  - name: login
    routes: POST /login
    limits: 5/15m sliding-log
    count_if: [401, 403]
    lockout: 15m
