STRATEGY ?= naive
SCENARIO ?= expiry

TARGET = $(or $(CARGO_TARGET_DIR),target)
STAMPEDE = $(TARGET)/quick/stampede
SERVERS = scripts/with-servers.sh $(STAMPEDE)
GUIDE = STAMPEDE=$(STAMPEDE) $(SERVERS) python3 scripts/field_guide
APPLICATIONS = pretix mediawiki mediawiki-poolcounter django-cms
FLAGS = $(if $(USERS),--users $(USERS)) $(if $(INSTANCES),--instances $(INSTANCES)) $(ARGS)
# Expands to --prometheus-url where the dashboards could be started, and else to nothing.
DASHBOARDS = $$(scripts/compose.sh offer)

.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile)

help:
	@awk -F ':.*## ' '/^## / { print gap substr($$0, 4); gap = "\n" } /^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

## For users. Settings: STRATEGY=xfetch SCENARIO=fleet USERS=5000 INSTANCES=4 ARGS='--beta 2'

stampede: quick ## Run a scenario under one strategy
	@$(SERVERS) $(STAMPEDE) run "$(SCENARIO)" --strategy "$(STRATEGY)" $(DASHBOARDS) $(FLAGS)

audit: quick ## Audit an example (ONLY=cashews; Django by default) or a real application (ONLY=pretix)
ifneq ($(filter $(APPLICATIONS),$(ONLY)),)
	@$(SERVERS) scripts/audit-application.sh $(STAMPEDE) "$(ONLY)" $(ARGS) || [ $$? = 1 ]
else
	@$(GUIDE) --show $(or $(ONLY),django) || [ $$? = 1 ]
endif

limit: quick ## Find the traffic from which naive and shield come back after losing the cache
	@$(SERVERS) $(STAMPEDE) limit --strategy naive --strategy shield $(DASHBOARDS) $(ARGS)

compare: quick ## Rank several strategies on one scenario
	@$(SERVERS) $(STAMPEDE) compare "$(SCENARIO)" $(DASHBOARDS) $(FLAGS)

matrix: quick ## Run every strategy against every scenario (ARGS=--small takes an hour; it resumes)
	@$(SERVERS) $(STAMPEDE) matrix $(FLAGS)

lab: quick ## Compare the read and write patterns on 1,000 products
	@$(SERVERS) $(STAMPEDE) lab $(ARGS)

up: ## Start Prometheus and Grafana
	@scripts/compose.sh up

down: ## Stop them
	@scripts/compose.sh down

build: ## Build the optimised binary, as target/release/stampede
	@cargo build --locked --release --workspace --bin stampede

dist: ## Build a wheel and an archive of it, in dist/
	@scripts/dist.sh

## For contributors: checks

test: quick ## Run the unit tests, and the integration tests on real servers
	@$(SERVERS) scripts/test.sh $(ARGS)

# With --workspace its libraries have the features that the tests need, so `make test` builds none of them again.
quick: ## Build the binary that these targets use, as target/quick/stampede
	@cargo build --locked --profile quick --workspace --bin stampede

scenarios: quick ## Check that each scenario breaks one strategy and spares another (ONLY=expiry, FULL=1)
	@$(SERVERS) scripts/test.sh --test scenarios -- --nocapture $(ARGS)

check-outside: quick ## Check `cargo install`, and the crate in other crates and beside its earlier releases
	@$(SERVERS) scripts/test.sh --test outside -- --test-threads 1 $(ARGS)

check-all: quick ## Repeat the tests on containers, and the cache's on Valkey (needs Docker, valkey-server)
	@STAMPEDE_BACKEND=docker $(SERVERS) scripts/test.sh --test cli --test cache
	@STAMPEDE_BACKEND=local REDIS_SERVER=valkey-server $(SERVERS) scripts/test.sh --test cache

audits: quick ## Audit Django, lru-cache and the Python cure, and hold the results to the field guide
	@$(GUIDE) --check $(or $(ONLY),django lru-cache cure) $(ARGS)

examples: quick ## Attack nginx and two Python services, and check the verdicts
	@STAMPEDE=$(STAMPEDE) examples/check.sh

cure: ## Test the Python cure, alone and in Flask and Django
	@examples/cure/test.sh $(ARGS)

shards: quick ## Check the Kubernetes Job, with its four pods as containers
	@STAMPEDE=$(STAMPEDE) scripts/check-shards.sh

## For contributors: the manual's figures, from the optimised binary

bench traffic maps limits soak field-guide picture: STAMPEDE = $(TARGET)/release/stampede

peers: ## Install the programs that `make bench` measures against
	@bench/peers.sh

bench: ## Measure the generator, the relay and the cache beside their peers (ROWS='rate memory')
	@cargo build --locked --release --workspace --bin stampede --bin stampede-bench
	@python3 bench/run.py $(ROWS) $(ARGS)

traffic: build ## Measure shield beside naive under traffic over many keys
	@$(SERVERS) python3 bench/traffic.py $(ARGS)

maps: build ## Time the audit on real applications
	@$(SERVERS) python3 bench/maps.py $(ARGS)

limits: build ## Search for every limit in the manual (it takes over an hour; it resumes)
	@$(SERVERS) python3 bench/limits.py $(ARGS)

soak: build ## Check that ten minutes of load and faults leave memory, tasks and connections flat
	@python3 bench/soak.py

field-guide: build ## Audit every library three times, and write the grid (ONLY=django; it resumes)
	@$(GUIDE) $(ONLY) $(ARGS)

picture: build ## Draw naive beside xfetch, or the limits (ONLY=limit), from real runs
	@STAMPEDE=$(STAMPEDE) $(SERVERS) scripts/picture.sh $(or $(ONLY),compare) $(FLAGS)
