"""Why a job stands still, from what it does now or from the dumps of its flight recorder."""
