# Release 0.1.0 wrote results/ from this study. Its progress files are left out.
name: trial
seed: 7
replications: 4
scenarios:
  - {design: alanazi2022, n: 60, p: 3}
  - {design: "mine.py:clustered", estimators: [{name: clustered, method: naive-ols}]}
estimators:
  - {name: least-squares, method: naive-ols}
  - {name: plain, method: "mine.py:plain", label: abc}
  - {name: passes-on, method: "mine.py:passes_on"}
  - {name: exact-t, method: "mine.py:exact"}
  - {name: reads-a-file, method: "mine.py:reads"}
  - {name: seeds-on-import, method: "seeds.py:fit"}
