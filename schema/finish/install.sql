
-- The end of an install.

SELECT reorg_guard.adopt_objects(spared => '{}');
