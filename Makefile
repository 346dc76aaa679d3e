STRATEGY ?= naive
SCENARIO ?= expiry

STAMPEDE = $(or $(CARGO_TARGET_DIR),target)/release/stampede
SERVERS = scripts/with-servers.sh $(STAMPEDE)
GUIDE = STAMPEDE=$(STAMPEDE) $(SERVERS) python3 scripts/field_guide
APPLICATIONS = pretix mediawiki mediawiki-poolcounter django-cms
FLAGS = $(if $(USERS),--users $(USERS)) $(if $(INSTANCES),--instances $(INSTANCES)) $(ARGS)
# Expands to --prometheus-url where the dashboards could be started, and else to nothing.
DASHBOARDS = $$(scripts/compose.sh offer)

.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo "  Settings: STRATEGY=xfetch SCENARIO=fleet USERS=5000 INSTANCES=4 ARGS='--beta 2'"

stampede: build ## Run a scenario under one strategy
	@$(SERVERS) $(STAMPEDE) run "$(SCENARIO)" --strategy "$(STRATEGY)" $(DASHBOARDS) $(FLAGS)

audit: build ## Audit one example service (ONLY=cashews; Django by default), or a real application (ONLY=pretix)
ifneq ($(filter $(APPLICATIONS),$(ONLY)),)
	@$(SERVERS) scripts/audit-application.sh $(STAMPEDE) "$(ONLY)" $(ARGS) || [ $$? = 1 ]
else
	@$(GUIDE) --show $(or $(ONLY),django) || [ $$? = 1 ]
endif

limit: build ## Find the traffic from which naive and shield come back after losing the cache
	@$(SERVERS) $(STAMPEDE) limit --strategy naive --strategy shield $(DASHBOARDS) $(ARGS)

field-guide: build ## Audit every library three times, and write the grid (ONLY=django for one; it resumes)
	@$(GUIDE) $(ONLY) $(ARGS)

compare: build ## Rank several strategies on one scenario
	@$(SERVERS) $(STAMPEDE) compare "$(SCENARIO)" $(DASHBOARDS) $(FLAGS)

matrix: build ## Run every strategy against every scenario (ARGS=--small takes about an hour; it resumes)
	@$(SERVERS) $(STAMPEDE) matrix $(FLAGS)

picture: build ## Draw naive beside xfetch from a real comparison, or the README's picture of the limits (ONLY=limit)
	@STAMPEDE=$(STAMPEDE) $(SERVERS) scripts/picture.sh $(or $(ONLY),compare) $(FLAGS)

lab: build ## Compare the read and write patterns on 1,000 products
	@$(SERVERS) $(STAMPEDE) lab $(ARGS)

test: build ## Run the unit tests, and the integration tests on real servers
	@$(SERVERS) scripts/test.sh $(ARGS)

check-all: build ## Repeat the integration tests on containers, and the cache's on Valkey (it needs Docker and valkey-server)
	@STAMPEDE_BACKEND=docker $(SERVERS) scripts/test.sh --test cli --test cache
	@STAMPEDE_BACKEND=local REDIS_SERVER=valkey-server $(SERVERS) scripts/test.sh --test cache

cure: ## Test the Python cure, alone and in Flask and Django
	@examples/cure/test.sh $(ARGS)

scenarios: build ## Check that each scenario breaks one strategy and spares another
	@$(SERVERS) scripts/check-scenarios.sh $(STAMPEDE) $(ARGS)

examples: build ## Attack nginx and two Python services, and check the verdicts
	@STAMPEDE=$(STAMPEDE) examples/check.sh

audits: build ## Audit Django, lru-cache and the Python cure, and hold the results to the field guide
	@$(GUIDE) --check $(or $(ONLY),django lru-cache cure) $(ARGS)

shards: build ## Check the Kubernetes Job, with its four pods as containers
	@STAMPEDE=$(STAMPEDE) scripts/check-shards.sh

bench: ## Measure the generator and the cache beside their peers (ROWS='rate memory' for some)
	@cargo build --locked --release --workspace
	@python3 bench/run.py $(ROWS) $(ARGS)

peers: ## Install the programs that `make bench` measures against
	@bench/peers.sh

traffic: build ## Measure shield beside naive under traffic over many keys
	@$(SERVERS) python3 bench/traffic.py $(ARGS)

maps: build ## Time the audit on real applications
	@$(SERVERS) python3 bench/maps.py $(ARGS)

limits: build ## Search for every limit in the manual, and check them against each other (it takes over an hour; it resumes)
	@$(SERVERS) python3 bench/limits.py $(ARGS)

soak: build ## Check that ten minutes of load and faults leave memory, tasks and connections flat
	@python3 bench/soak.py

up: ## Start Prometheus and Grafana
	@scripts/compose.sh up

down: ## Stop them
	@scripts/compose.sh down

dist: ## Pack the binary into dist/
	@scripts/dist.sh

# With --workspace its libraries have the features that the tests need, so `make test` builds none of them again.
build: ## Build the binary
	@cargo build --locked --release --workspace --bin stampede
