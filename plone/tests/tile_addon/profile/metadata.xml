<metadata>
  <version>1</version>
  <dependencies>
    <dependency>profile-plone.app.blocks:default</dependency>
  </dependencies>
</metadata>
